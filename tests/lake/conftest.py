from tests.nights.conftest import hook, model, suite, unreported  # noqa: F401 - fixtures
