import pytest

from tests.care.shop import Pharmacy, table


@pytest.fixture
def build(cli, write):
    return lambda text, *flags: cli("build", "care", "--from", write("cases.csv", text), "--name", "ours", *flags)


@pytest.fixture
def pharmacy(unvalidated, build):
    """With a suite of 18 cases, six of them risky."""
    server = Pharmacy()
    server.set_up()
    build(table())
    yield server
    server.close()
