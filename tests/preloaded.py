"""What the fork server imports: all that a run needs."""

import gc
from importlib import import_module

gc.disable()
for module in ("cli.main", "api.evaluation", "flows.evaluate", "models.backends.endpoint"):
    import_module(f"forwhom.{module}")
import_module("tests.forking")
gc.freeze()
gc.enable()
