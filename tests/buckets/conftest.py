import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from forwhom.api.queries import open_views
from forwhom.lake.root import Lake
from tests.azurite import AZURITE, AzureServer
from tests.nights.conftest import hook, model, suite  # noqa: F401 - fixtures
from tests.nights.test_stop_early import nights, pinned  # noqa: F401 - fixtures
from tests.released.test_released import api, recorded  # noqa: F401 - fixtures


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    if not AZURITE:
        pytest.skip("Azurite is not installed; CONTRIBUTING.md says how")
    server = AzureServer(tmp_path_factory.mktemp("azure")).start()
    try:
        yield server.wait()
    finally:
        server.stop()


@pytest.fixture(params=["s3", "azure"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def use(monkeypatch):
    """Sets the variables that say where a store is, and as whom to ask it."""

    def call(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return call


@pytest.fixture
def keys(store, use, monkeypatch, tune, elsewhere):
    tune(lease_seconds=1.8, upload_seconds=0.05, unreachable_seconds=0.2)
    for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_"))]:
        monkeypatch.delenv(name)
    use(store.variables)
    elsewhere()


@pytest.fixture
def bucket(store, keys, monkeypatch):
    """A new lake's address, which commands use unless they are given another. Ask for it before `suite`."""
    monkeypatch.setenv("FORWHOM_LAKE", lake := store.new_lake())
    return lake


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """Goes on as a new machine would: in an empty folder and home, with only the config. The last one is deleted."""
    shared_cache, numbers = Path(os.environ["FORWHOM_CACHE_DIR"]), count()

    def move():
        (machine := tmp_path / f"machine-{next(numbers)}").mkdir()
        last = Path.cwd()
        if Path("forwhom.toml").exists():
            shutil.copy("forwhom.toml", machine)
        monkeypatch.chdir(machine)
        monkeypatch.setenv("HOME", str(machine / "home"))
        monkeypatch.setenv("FORWHOM_CACHE_DIR", str(cache := machine / "home/cache"))
        cache.mkdir(parents=True)
        for bundle in shared_cache.glob("vega-*.js"):  # which takes seconds to make
            (cache / bundle.name).symlink_to(bundle)
        if last != tmp_path:
            shutil.rmtree(last)

    return move


@pytest.fixture
def every_view():
    """Each view's rows as sorted text, from forwhom or from any DuckDB connection."""

    def read(source):
        views = open_views(Lake.open(source if isinstance(source, str) else "nowhere"))
        queries = {name: f'SELECT to_json(r)::VARCHAR FROM "{name}" r ORDER BY 1' for name in views.names}
        if isinstance(source, str):
            return {name: views.query(query, lambda found: found.fetchall()) for name, query in queries.items()}
        return {name: source.sql(query).fetchall() for name, query in queries.items()}

    return read


@pytest.fixture
def requests(monkeypatch):
    """Each key that is listed or read in a bucket, as it is asked for."""
    from forwhom.lake.buckets import Bucket

    seen = []

    def watch(name, keys_of):
        plain = getattr(Bucket, name)

        def watched(self, key, *more, **named):
            seen.append(key)
            seen.extend(keys_of(found := plain(self, key, *more, **named)))
            return found

        monkeypatch.setattr(Bucket, name, watched)

    watch("list", list)
    watch("read", lambda _: [])
    watch("download", lambda _: [])
    return seen
