import pytest


@pytest.fixture
def run_on(cli, endpoint):
    """Builds a benchmark from files, and gives a function that runs it against the scripted endpoint."""

    def build(benchmark, *files):
        cli("build", benchmark, "--from", *files)
        return lambda *flags, code=0: cli("run", benchmark, *endpoint.flags, "--json", *flags, code=code)

    return build
