"""Flux's fixtures. Without Flux the tests that are marked `flux` skip, and the summary says so."""

import pytest

from lab.flux import MISSING, is_installed
from tests.e2e.harness.flux import FluxSite


def pytest_configure(config):
    config.addinivalue_line("markers", "flux: needs `flux` on the PATH, and is skipped without it")


def pytest_collection_modifyitems(items):
    for item in () if is_installed() else items:
        if item.get_closest_marker("flux"):
            item.add_marker(pytest.mark.skip(reason=MISSING))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    yield  # so that this comes last
    skipped = terminalreporter.stats.get("skipped", ())
    if count := sum(MISSING in str(report.longrepr) for report in skipped):
        title = f"FLUX WAS NOT TESTED: {count} tests were skipped, since {MISSING}"
        terminalreporter.write_sep("!", title, yellow=True, bold=True)


@pytest.fixture
def flux_site(lab, kube, bridge, name):
    """Call it to start Flux, and to have `bridge` use that in place of Slurm."""
    site = FluxSite(lab, kube, bridge, name)
    yield site.start
    site.remove()


@pytest.fixture
def flux(flux_site):
    """One idle node of 4 cores, with no kubelet. The bridge is not started yet."""
    return flux_site()
