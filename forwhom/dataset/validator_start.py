"""What the validator's process does as it starts. Only that process may import this.

Half of the time and memory that importing Great Expectations takes goes to libraries that it seldom uses.
"""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from forwhom.dataset.validation import batch_definition

# For data in databases and clouds. It is only ever given data frames.
OPTIONAL = ("sqlalchemy", "botocore", "boto3", "azure", "google", "grpc")
SELDOM_USED = ("altair", "scipy.stats")  # for charts, and for expectations about distributions


class _ImportedWhenUsed(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


os.nice(5)  # nothing waits for it yet, while a run's calls and Prefect's server want the same cores
sys.modules |= dict.fromkeys(OPTIONAL) | {name: _ImportedWhenUsed(name) for name in SELDOM_USED}  # type: ignore[arg-type]
batch_definition()
