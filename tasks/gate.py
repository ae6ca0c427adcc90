"""A night's run and its baseline to a decision."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.gate.deciding import Asker, decide
from forwhom.gate.decision import Decision
from forwhom.gate.evidence import Evidence
from forwhom.gate.reading import GateRequest, read_evidence


@task(cache_policy=NO_CACHE)
def gate(request: GateRequest, ask: Asker) -> tuple[Decision, Evidence]:
    return decide(read_evidence(request), ask)
