"""Filling the cache of a new machine or a copied lake from the last few runs, so that no call is paid twice."""

import logging
from itertools import islice

from forwhom.core.errors import Damaged
from forwhom.lake.call_cache import CallCache, forgotten_at
from forwhom.lake.nights import stored_drifts
from forwhom.lake.root import Lake
from forwhom.lake.run_search import newest_runs
from forwhom.lake.runs import RunFolder, alike_runs_of
from forwhom.models.client import Client
from forwhom.models.journal import reply_from

log = logging.getLogger(__name__)

# A run records the calls that it took from the cache too, so the last would do, had it always finished.
RUNS = 3


def adopt_earlier_calls(client: Client, cache: CallCache, run: RunFolder) -> None:
    manifest, since = run.manifest(), _stale_before(run.lake) if client.role == "judge" else ""
    kin = (
        each
        for each in newest_runs(run.lake, alike_runs_of(manifest))
        if alike_runs_of(each) == alike_runs_of(manifest)
    )
    others = (each for each in kin if each.run_id != run.run_id and not each.kind.is_helping)
    for earlier in islice(others, RUNS):
        mark = f"adopted {earlier.run_id} {earlier.finished_at} {client.role} {client.spec.name}"
        if earlier.started_at < since or cache.get(mark, own_too=True):
            continue
        try:
            for table in RunFolder(run.lake, earlier.run_id).frozen().tables("calls"):
                own = (row for row in table.rows() if (row["role"], row["model"]) == (client.role, client.spec.name))
                entries = (client.cache_entry(row["key"], reply_from(row)) for row in own)
                cache.adopt(earlier.run_id, filter(None, entries))
        except Damaged as error:
            log.warning("Left out: %s", error)
        cache.put(mark, b"yes")


def _stale_before(lake: Lake) -> str:
    """A lake that another tool copied from a disk has its drifts, and no mark of when verdicts were dropped."""
    return max([forgotten_at(lake), *(drift.found_at for drift in stored_drifts(lake))])
