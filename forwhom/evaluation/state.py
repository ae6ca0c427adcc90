"""What an evaluation's shards share while it is going."""

import asyncio

from forwhom.engine.progress import Stage
from forwhom.engine.session import Session
from forwhom.evaluation.plan import Plan
from forwhom.evaluation.translation import Translator
from forwhom.evaluation.workload import Shard, Tally, workloads
from forwhom.models.journal import Journal


class Evaluation:
    def __init__(self, session: Session[Plan]) -> None:
        self.session, plan = session, session.plan
        self.workloads = workloads(session.run, plan)
        answering = plan.benchmarks if plan.asks_models else []
        self.targets = [session.client("target", spec) for spec in plan.models if answering]
        self.judges = session.judges(plan.judge) if plan.judge else None
        self.translator = Translator(self.judges.clients[0] if self.judges else None)
        self.encoders = {part.name: session.client("encoder", part.encoder) for part in answering if part.encoder}
        self.helpers = {part.name: session.client("helper", part.helper) for part in answering if part.helper}
        self.embeddings_under_way: dict[str, asyncio.Task[dict[str, bytes]]] = {}
        # For each model, the limit on answers that have been asked for and are not yet judged.
        self.windows = [asyncio.Semaphore(plan.window) for _ in plan.models]
        self.answered, self.judged = Stage(), Stage()
        self._shared: dict[str, Journal] = {}

    def shared_calls(self, shard: Shard) -> Journal:
        """Those that were made for all shards of its lane, before any of them began."""
        if shard.shared_journal not in self._shared:
            self._shared[shard.shared_journal] = self.session.journal(shard.shared_journal)
        return self._shared[shard.shared_journal]

    def remaining_shards(self) -> list[Shard]:
        """Unfinished shards first, so that answers which fail every time cannot keep a resume from the rest."""
        unfinished, to_retry, total, done = [], [], 0, 0
        for workload in self.workloads.values():
            for shard in workload.all_shards():
                tally = Tally.of(self.session.run, shard)
                total += tally.answers if tally else len(workload.jobs(shard))
                if tally is None or tally.pending:
                    unfinished.append(shard)
                elif tally.scored < tally.answers:
                    to_retry.append(shard)
                else:
                    done += tally.answers
        self.answered, self.judged = Stage(total, done, earlier=done), Stage(total, done, earlier=done)
        self.session.watch.stages = ({"answers": self.answered} if self.targets else {}) | {"verdicts": self.judged}
        return sorted(unfinished, key=lambda shard: shard.number) + to_retry
