"""a dataset ─ examples ─ fine-tune, and choose a checkpoint"""

from contextvars import ContextVar

from prefect import flow

from forwhom.evaluation.training import TrainingJob
from forwhom.runtime.runner import current_watch
from forwhom.tasks.train import fine_tune, write_examples

# A flow's parameters are stored by the Prefect server, and the job holds prompts.
_job: ContextVar[TrainingJob] = ContextVar("job")


@flow(name="forwhom-train", flow_run_name="train-{benchmark}", persist_result=False)
def train_flow(benchmark: str, output: str) -> None:
    write_examples(_job.get())
    fine_tune(_job.get(), current_watch())


def train(job: TrainingJob) -> None:
    token = _job.set(job)
    try:
        train_flow(job.benchmark.name, str(job.folder))
    finally:
        _job.reset(token)
