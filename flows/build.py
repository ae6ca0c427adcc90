"""files ─ fetch ─ load ─ validate ─ publish"""

import logging
from contextvars import ContextVar
from pathlib import Path

from prefect import flow

from forwhom.config.new_lake import create_lake
from forwhom.dataset.build_plan import BuildPlan, provenance
from forwhom.dataset.columns import warn_of_lost_roles
from forwhom.dataset.loading import LoadedFiles
from forwhom.dataset.revisions import carried_details, redraft
from forwhom.flows.review import publish_keeping_review
from forwhom.lake.datasets import Dataset
from forwhom.lake.draft import place_of
from forwhom.lake.root import Lake
from forwhom.tasks.load import fetch, load, publish
from forwhom.tasks.validate import validate_dataset

log = logging.getLogger(__name__)

# A flow's parameters are stored by the Prefect server, and a plan can hold a mirror's password and scenario text.
_plan: ContextVar[tuple[BuildPlan, LoadedFiles | None]] = ContextVar("plan")


@flow(name="forwhom-build", flow_run_name="build-{benchmark}", persist_result=False)
def build_flow(lake_path: str, benchmark: str, expectations: Path | None) -> Dataset:
    lake, (plan, loaded) = Lake.open(lake_path), _plan.get()
    if plan.stored:
        return _slice_again(plan.stored, expectations)
    files = loaded.files if loaded else fetch(plan)
    create_lake(lake)
    with lake.scratch() as scratch:
        loaded = loaded or load(plan, files, lake, scratch)
        draft = loaded.draft
        name, details = plan.identify(draft.version)
        dataset = place_of(draft, lake, benchmark, name)
        validate_dataset(draft, dataset, expectations)
        warn_of_lost_roles(dataset, loaded.roles)
        current = publish_keeping_review(draft, dataset, details | loaded.details | provenance(files), expectations)
    return dataset if plan.items else current  # imported responses need all of their items


def _slice_again(stored: Dataset, expectations: Path | None) -> Dataset:
    with stored.lake.scratch() as scratch:
        draft, dataset = redraft(stored, scratch)
        validate_dataset(draft, dataset, expectations)
        publish(draft, dataset, carried_details(stored))
    return dataset


def build(lake: Lake, plan: BuildPlan, expectations: Path | None, loaded: LoadedFiles | None = None) -> Dataset:
    """`loaded` are the plan's files, if they have been read already."""
    token = _plan.set((plan, loaded))
    try:
        dataset = build_flow(str(lake.path), plan.benchmark, expectations)
    finally:
        _plan.reset(token)
    log.info("Built %s dataset %s", dataset.benchmark, dataset.name)
    return dataset
