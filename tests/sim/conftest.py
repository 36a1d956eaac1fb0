import gc

import pytest
import structlog

from bridge.observe.logs import configure_logging


def pytest_collection_finish():
    """Keep the garbage collector off the imported modules, which saves a tenth of the time."""
    gc.freeze()


@pytest.fixture(autouse=True)
def quiet():
    configure_logging("error", "json")
    yield
    structlog.reset_defaults()
