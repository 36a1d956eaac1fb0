import pytest
import structlog

from bridge.observe.logs import configure_logging


@pytest.fixture(autouse=True)
def quiet():
    configure_logging("error", "json")
    yield
    structlog.reset_defaults()
