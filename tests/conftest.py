import pytest

pytest.register_assert_rewrite("tests.sim.contract", "tests.contract")


def pytest_addoption(parser):
    parser.addoption(
        "--seeds",
        default="0-199",
        help="The simulation's random runs: FIRST-LAST, or one to replay.",
    )
