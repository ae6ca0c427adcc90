"""The commands for a benchmark's planner: writing its training data, and fine-tuning it."""

from importlib.util import find_spec
from pathlib import Path

from forwhom.api.arguments import Options, PathLike
from forwhom.api.launcher import Launcher
from forwhom.benchmarks.conditions import items_of, needs_of
from forwhom.benchmarks.registry import get_benchmark
from forwhom.config.locations import open_lake
from forwhom.config.models import assistant_spec, check_callable
from forwhom.config.prompts import load_prompts
from forwhom.config.settings import Config, RunSettings, settings_among, validated
from forwhom.core.coroutines import run_apart
from forwhom.core.errors import UsageError
from forwhom.core.files import check_replaceable
from forwhom.dataset.build_plan import find_dataset
from forwhom.evaluation import planning
from forwhom.evaluation.training import TrainingJob, is_test_set
from forwhom.evaluation.training_examples import write_training
from forwhom.lake.datasets import Dataset
from forwhom.lake.root import Lake
from forwhom.lake.tables import Row
from forwhom.models.lora import LoraSettings
from forwhom.models.spec import LOCAL
from forwhom.sources.published import releases

PAPERS_PLANNER = "local/Qwen/Qwen2.5-7B-Instruct"


class _Teaching:
    """What the examples are made with, so that they are just what a planner is asked in a run."""

    def __init__(self, benchmark: str, config: Config, settings: RunSettings, lake: Lake) -> None:
        self.benchmark, self._mirror, self._lake = get_benchmark(benchmark), settings.mirror, lake
        if (training := self.benchmark.data_layout.training) is None:
            raise UsageError(f"{benchmark} has no planner to train. lamp-qa has.")
        self.training = training
        self.options = planning.options_of_each([self.benchmark], settings.options)[benchmark]
        self.prompts = load_prompts([self.benchmark], settings.prompts)[benchmark]
        name = needs_of(self.benchmark, self.benchmark.conditions, self.options).encoder
        self.encoder = assistant_spec(name, config, settings) if name else None
        check_callable([self.encoder] if self.encoder else [], settings.max_cost)

    def dataset(self, name: str, launcher: Launcher) -> Dataset:
        if name in list(releases(self.benchmark.name))[:1]:
            raise UsageError(f"{name!r} is the dataset that is evaluated, so a planner must not be trained on it.")
        built = launcher.dataset(self._lake, find_dataset(self._lake, self.benchmark, name, (), self._mirror))
        if is_test_set(built) or any(map(self.training.is_test, items_of(built, self.benchmark))):
            raise UsageError(f"{name!r} holds test questions, and a planner trained on them has seen its own rubric.")
        return built


def export_training(
    benchmark: str,
    output: PathLike,
    *,
    dataset: str | None = None,
    force: bool = False,
    option: Options | None = None,
    options: Options | None = None,
    prompts: PathLike | None = None,
    mirror: PathLike | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> int:
    """Write chat-format JSON Lines to fine-tune a planner on. Returns the number of examples."""
    flags = settings_among(locals(), but=["dataset"])
    chosen = (configured := Config(config)).settings(flags)
    how = _Teaching(benchmark, configured, chosen, open_lake(lake, config))
    check_replaceable(Path(output), force=force)
    with Launcher(configured) as launcher:
        built = how.dataset(dataset or how.training.dataset, launcher)
    about = how.benchmark, how.training, built, how.prompts, how.options, how.encoder
    return run_apart(write_training(*about, Path(output), chosen.max_cost))


def train(
    benchmark: str,
    output: PathLike = "planner",
    *,
    model: str = PAPERS_PLANNER,
    dataset: str | None = None,
    validation: str | None = None,
    steps: int | None = None,
    checkpoint_steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    rank: int | None = None,
    seed: int | None = None,
    option: Options | None = None,
    options: Options | None = None,
    prompts: PathLike | None = None,
    mirror: PathLike | None = None,
    lake: PathLike | None = None,
    config: PathLike | None = None,
) -> Row:
    """Fine-tune a planner into the folder `output`, or go on with a stopped training. Returns what `--json` prints."""
    given = {name: value for name, value in locals().items() if name in LoraSettings.model_fields and value is not None}
    flags = settings_among(locals(), but=["dataset", "model", "seed"])
    lora, chosen = validated(LoraSettings, given, "the arguments"), (configured := Config(config)).settings(flags)
    how = _Teaching(benchmark, configured, chosen, open_lake(lake, config))
    if not find_spec("peft"):
        raise UsageError(
            "Training needs forwhom's `train` extra. Run `pip install '.[train]'` in its checkout, "
            "or put WITH_TORCH=1 before scripts/with-env."
        )
    if (
        not (model in configured.file.models or model.startswith(LOCAL))
        or not (base := assistant_spec(model, configured, chosen)).is_local
    ):
        raise UsageError(f"{model!r} is at an endpoint. Only local/HUB_ID or local/FOLDER can be trained.")
    with Launcher(configured) as launcher:
        names = dataset or how.training.dataset, validation or how.training.validation
        taught, held_out = (how.dataset(name, launcher) for name in names)
        job = TrainingJob(
            *(how.benchmark, how.training, taught, held_out, base, lora, how.prompts, how.options, how.encoder),
            max_cost=chosen.max_cost,
            folder=Path(output).expanduser().absolute(),
        )
        with job.held():
            if not job.result():
                launcher.train(job)
    return {"planner": f"{LOCAL}{job.folder}", **(job.result() or {})}
