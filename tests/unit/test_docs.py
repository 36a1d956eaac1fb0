"""The manual names all that the code has, uses the field's words, and has no broken link."""

import re
from pathlib import Path

import pytest

from bridge.batch import options
from bridge.cli import main
from bridge.config_file import KEYS
from bridge.model.reasons.base import Code
from bridge.observe import metrics
from bridge.workloads.annotations import PARSERS

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Words that Kubernetes and Slurm users would have to guess, and what to write instead.
JARGON = {
    r"mend(s|ed)?": "fix",
    r"seat(s|ed|ing)?": "a member's node and rank",
    r"(?<!in )(?<!affinity )terms": "the job's options",
    r"brakes?": "circuit breaker",
    r"twins?": "the matching node",
    r"strangers?": "a job that is not the bridge's",
    r"latecomers?": "a late member",
    r"trespass\w*": "a pod that exceeds its allocation",
    r"(gives?|given|giving|gave)( \w+){0,2} back": "release",
    r"others' pods": "other schedulers' pods",
    r"before our eyes": "while the bridge was watching",
    r"we|us|ours?": "the bridge",
    r"allowance|blueprint|crews?|ledger|nursery|outfitt\w+|rivalry|roster|rota|stockroom": (
        "what the thing is"
    ),
}


def first_column(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"^\| `([\w-]+)` \|", section, re.MULTILINE))


def test_every_setting():
    assert first_column("configuration.md", "Settings") == set(KEYS)


def test_every_annotation():
    assert first_column("pods.md", "Annotations") == set(PARSERS)


def quoted_in(page, heading=""):
    text = (ROOT / "docs" / page).read_text()
    return set(re.findall(r"`([\w./-]+)`", text.split(heading)[1] if heading else text))


def test_every_reason_to_wait():
    assert first_column("pods.md", "Why a pod waits") == set(Code)
    assert set(Code) <= quoted_in("troubleshooting.md")


def test_every_command_and_directive():
    assert set(main.commands) <= quoted_in("commands.md")
    assert {f"--{name}" for name in options.SUPPORTED} <= quoted_in("submit.md")


def test_the_layout():
    parts = (each for each in (ROOT / "bridge").iterdir() if each.name[0] != "_")
    names = {each.name + "/" * each.is_dir() for each in parts} - {"py.typed"}
    assert names <= quoted_in("architecture.md", "## Layout")


def test_every_metric():
    families = [
        family
        for value in vars(metrics).values()
        if not isinstance(value, type) and hasattr(value, "describe")
        for family in value.describe()
    ]
    names = {f"{family.name}{'_total' * (family.type == 'counter')}" for family in families}
    assert first_column("monitoring.md", "Metrics") == names


def without_code_blocks(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", without_code_blocks(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert {ROOT / name for name in listed} == set(PAGES) - {ROOT / "README.md"}


@pytest.mark.parametrize(
    "page",
    PAGES,
    ids=lambda page: page.name,
)
def test_no_jargon(page):
    """Code is exempt, since released names such as the JSON key `mend` cannot change."""
    prose = " ".join(re.sub(r"`[^`]*`|\]\([^)]*\)", "", without_code_blocks(page)).split())
    found = {
        match[0]: f"write: {plain}"
        for pattern, plain in JARGON.items()
        for match in re.finditer(rf"\b({pattern})\b", prose, re.IGNORECASE)
    }
    assert found == {}
