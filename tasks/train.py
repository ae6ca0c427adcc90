"""A dataset to a fine-tuned helper model."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from forwhom.core.errors import ForwhomError
from forwhom.engine.progress import Watch
from forwhom.evaluation.training import TrainingJob


@task(cache_policy=NO_CACHE)
def write_examples(job: TrainingJob) -> None:
    job.write_examples()


@task(cache_policy=NO_CACHE)
def fine_tune(job: TrainingJob, watch: Watch) -> None:
    from forwhom.models import fine_tuning

    watch.busy.set()  # so that a signal lets the step end, and be saved
    try:
        outcome = fine_tuning.fine_tune(job.base, job.lora, *job.examples, job.work, watch.interrupted.is_set)
    finally:
        watch.busy.clear()
    if outcome is None:
        raise ForwhomError("Stopped by a signal. The same command goes on from this step.")
    job.publish(outcome)
