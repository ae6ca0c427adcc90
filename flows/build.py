"""files ─ fetch ─ load ─ validate ─ publish"""

import logging
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

from prefect import flow

from forwhom.dataset.build_plan import Recipe, provenance
from forwhom.dataset.revisions import carried_details, redraft
from forwhom.flows.review import publish_keeping_review
from forwhom.lake.datasets import Dataset
from forwhom.lake.draft import place_of
from forwhom.lake.root import Lake
from forwhom.tasks.load import fetch, load, publish
from forwhom.tasks.validate import validate_dataset

log = logging.getLogger(__name__)

# A flow's parameters are stored by the Prefect server, and a recipe can hold a mirror's password and scenario text.
_recipe: ContextVar[Recipe] = ContextVar("recipe")


@flow(name="forwhom-build", flow_run_name="build-{benchmark}", persist_result=False)
def build_flow(lake_path: str, benchmark: str) -> Dataset:
    lake, recipe = Lake.open(Path(lake_path)), _recipe.get()
    if recipe.stored:
        return _slice_again(recipe.stored)
    files = fetch(recipe)
    lake.create()
    with TemporaryDirectory(dir=lake.path, prefix=".building-") as scratch:
        draft = load(recipe, files, Path(scratch))
        name, details = recipe.identify(draft.version)
        dataset = place_of(draft, lake, benchmark, name)
        validate_dataset(draft, dataset)
        current = publish_keeping_review(draft, dataset, details | provenance(files))
    return dataset if recipe.items else current  # imported responses need all of their items


def _slice_again(stored: Dataset) -> Dataset:
    with TemporaryDirectory(dir=stored.lake.path, prefix=".building-") as scratch:
        draft, dataset = redraft(stored, Path(scratch))
        validate_dataset(draft, dataset)
        publish(draft, dataset, carried_details(stored))
    return dataset


def build(lake: Lake, recipe: Recipe) -> Dataset:
    token = _recipe.set(recipe)
    try:
        dataset = build_flow(str(lake.path), recipe.benchmark)
    finally:
        _recipe.reset(token)
    log.info("Built %s dataset %s, version %s", dataset.benchmark, dataset.name, dataset.version)
    return dataset
