"""What each released commit stored and offered, as its own code printed it. Never edit these."""

import json
from pathlib import Path

COMMITS = ("2a7ce1e", "218d9e8")


def recorded(commit, name):
    return json.loads((Path(__file__).parent / commit / f"{name}.json").read_text())
