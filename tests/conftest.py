import pytest

pytest.register_assert_rewrite("tests.sim.contract", "tests.contract")
pytest_plugins = [
    "tests.e2e.harness.flux_plugin",
    "tests.e2e.harness.university",
    "tests.e2e.harness.webhook",
]


def pytest_addoption(parser):
    parser.addoption(
        "--seeds",
        default="0-199",
        help="The simulation's random runs: FIRST-LAST, or one to replay.",
    )
