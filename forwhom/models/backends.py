"""What answers a model's calls. Each kind is imported only when it is used."""

from typing import Any

from forwhom.models.calls import Backend
from forwhom.models.spec import ModelSpec
from forwhom.models.stop import Stop


def backend_for(spec: ModelSpec, stop: Stop, *, seed: int, **for_endpoint: Any) -> Backend:
    if spec.is_local:
        from forwhom.models.local import LocalModel

        return LocalModel(spec, stop, seed)
    from forwhom.models.endpoint import Endpoint

    return Endpoint(spec, stop=stop, **for_endpoint)
