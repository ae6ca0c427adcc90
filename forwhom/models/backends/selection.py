"""What answers a model's calls. Each kind is imported only when it is used."""

from typing import Any

from forwhom.lake.call_logs import BatchFolder
from forwhom.models.calls import Backend, Reply, Request
from forwhom.models.rounds import RoundTimer
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop, Stopped


class NoCalls(Backend):
    """For making a run's tables again from its journal alone."""

    async def complete(self, request: Request) -> Reply:
        raise Stopped


def backend_for(
    spec: ModelSpec, stop: Stop, *, seed: int, batches: tuple[BatchFolder, RoundTimer] | None = None, **options: Any
) -> Backend:
    """`batches` is where a run keeps this model's, and what tells when a round is due."""
    if spec.application:
        from forwhom.models.applications.application import Application

        return Application(spec, concurrency=options["concurrency"], shared_slots=options["shared_slots"], stop=stop)
    if spec.is_local:
        from forwhom.models.backends.local import LocalModel

        return LocalModel(spec, stop, seed)
    if spec.batch and batches:
        from forwhom.models.backends.batch_endpoint import BatchEndpoint

        return BatchEndpoint(spec, folder=batches[0], timer=batches[1], stop=stop, **options)
    from forwhom.models.backends.endpoint import Endpoint

    return Endpoint(spec, stop=stop, **options)
