"""How a planner is fine-tuned."""

from pydantic import Field, PositiveFloat, PositiveInt

from forwhom.models.setting_types import Settings


class LoraSettings(Settings):
    """The defaults are those of LaMP-QA's paper."""

    steps: PositiveInt = 2000
    checkpoint_steps: PositiveInt = 250
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 5e-5
    warmup: float = Field(0.1, ge=0, le=1)  # a share of the steps
    rank: PositiveInt = 16
    alpha: PositiveInt = 16
    dropout: float = Field(0.05, ge=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**32)
