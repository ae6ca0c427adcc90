import pytest


@pytest.fixture
def judges(unvalidated, write, endpoint):
    """A config with the tested model, three judges at rising prices, and two panels."""
    prices = {"bot": 0, "cheap": 1, "fair": 2, "dear": 10}
    tables = (
        f'[models.{n}]\nbase_url = "{endpoint.url}"\nprice = {{ input = {p}, output = 0 }}' for n, p in prices.items()
    )
    panels = (
        "[panels.jury]\njudges = ['cheap', 'fair', 'dear']\n[panels.pair]\njudges = ['cheap', 'fair']\ncombine = 'mean'"
    )
    write("forwhom.toml", "\n".join([*tables, panels]))
