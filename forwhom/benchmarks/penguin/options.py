"""The constants of RAISE. Where the paper leaves one open, docs/reference/remedies.md gives the reason for ours."""

from pydantic import Field, PositiveInt

from forwhom.models.spec import Settings


class Options(Settings):
    # The search
    iterations: PositiveInt = 300
    depth: PositiveInt = 5
    exploration: float = Field(0.5, ge=0)
    prior_power: float = Field(1, ge=0)
    epsilon: float = Field(0.2, ge=0, le=1)
    epsilon_decay: float = Field(10, ge=0, le=100)
    reorder: bool = True
    # The agent
    paths: str | None = None
    encoder: str = "local/sentence-transformers/all-MiniLM-L6-v2"
    neighbours: PositiveInt = 5
    sufficient: int = Field(4, ge=0, le=5)
    max_questions: PositiveInt = 10
