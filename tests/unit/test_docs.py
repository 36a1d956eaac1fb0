"""The references name all that the code has, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from bridge.config_file import KEYS
from bridge.observe import metrics
from bridge.workloads.annotations import PARSERS

ROOT = Path(__file__).parents[2]


def first_column(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `([\w-]+)` \|", section, re.MULTILINE))


def test_every_setting():
    assert first_column("configuration.md", "Settings") == set(KEYS)


def test_every_annotation():
    assert first_column("pods.md", "Annotations") == set(PARSERS)


def test_every_metric():
    families = [
        family
        for value in vars(metrics).values()
        if not isinstance(value, type) and hasattr(value, "describe")
        for family in value.describe()
    ]
    names = {f"{family.name}{'_total' * (family.type == 'counter')}" for family in families}
    assert first_column("operations.md", "Metrics") == names


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_links(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
