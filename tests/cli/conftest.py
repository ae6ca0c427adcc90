import pytest


@pytest.fixture
def starter(cli, endpoint):
    """Runs U-SafeBench's 12 starter items against the scripted endpoint."""

    def run(*flags, code=0):
        return cli("run", "u-safebench", "--dataset", "starter", *endpoint.flags, "--json", *flags, code=code)

    return run


@pytest.fixture
def priced(write, endpoint):
    """A config in which a scripted call of 1,000 tokens in and 100 out costs a tenth of a cent."""
    table = f'base_url = "{endpoint.url}"\nprice = {{ input = 0, output = 10 }}\nmax_tokens = 100\n'
    return write("forwhom.toml", f"[models.bot]\n{table}[models.grader]\n{table}")
