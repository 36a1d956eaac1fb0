import gc

import pytest
import structlog

from bridge.observe.logs import configure_logging


def pytest_collection_finish():
    """Walking the imported modules again and again would take a tenth of the tests' time."""
    gc.freeze()


@pytest.fixture(autouse=True)
def quiet():
    configure_logging("error", "json")
    yield
    structlog.reset_defaults()
