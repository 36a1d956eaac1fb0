"""Every `yaml` code block in README.md and docs/*.md is valid.

A block needs no marker. It passes if it is one of these, and fails otherwise:

- Whole Kubernetes objects. A block with a `kind` counts as such, so it needs `apiVersion` and a
  name too. Its kinds must be ones that the lab's API server serves.
- A part of a Pod or a Job, written from the top of the object (`metadata:`, `spec:`) or from the
  top of its spec (`tolerations:`, `template:`). It is merged over a minimal object, and a list
  replaces the minimal one, so a container needs its `name` and `image`.
- A config file of the bridge, which may leave out `slurmRestApi`.
- Values for the Helm chart, which may leave out `config.slurmRestApi`.

Objects go to the API server as a dry run with strict field validation. They must also have each
field that its OpenAPI schema requires: the server fills in some of those, but generated clients
and schema linters reject an object without them.

To show another program's YAML, show the part that is a Pod or a Job, and give the rest in prose.
"""

import re
import subprocess
import textwrap

import pytest
import yaml

from bridge.config_file import load_settings
from bridge.model.errors import ConfigError
from tests.e2e.harness.kube import MANIFESTS
from tests.e2e.harness.tools import ROOT, with_tools

BLOCK = re.compile(r"^ *```ya?ml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
POD_SPEC = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:stable"}]}
MINIMAL = {
    "Pod": {"apiVersion": "v1", "spec": POD_SPEC},
    "Job": {"apiVersion": "batch/v1", "spec": {"template": {"spec": POD_SPEC}}},
}


def merged(base, part):
    if not (isinstance(base, dict) and isinstance(part, dict)):
        return part
    return base | {key: merged(base.get(key), value) for key, value in part.items()}


class Validator:
    """Each method returns the error, or None if the YAML is valid."""

    def __init__(self, kube, directory):
        self.kube, self.config = kube, directory / "config.yaml"
        self.schemas = kube.call("GET", "/openapi/v2")["definitions"]
        self.kinds = {
            (f"{kind['group']}/{kind['version']}".lstrip("/"), kind["kind"]): schema
            for schema in self.schemas.values()
            for kind in schema.get("x-kubernetes-group-version-kind", ())
        }

    def missing_fields(self, value, schema, path):
        if "$ref" in schema:
            schema = self.schemas[schema["$ref"].rpartition("/")[2]]
        if isinstance(value, list):
            for item in value:
                yield from self.missing_fields(item, schema.get("items", {}), path)
        elif isinstance(value, dict):
            yield from (f"{path}.{key}" for key in schema.get("required", ()) if key not in value)
            for key, field in schema.get("properties", {}).items():
                yield from self.missing_fields(value.get(key), field, f"{path}.{key}")

    def run(self, *command, stdin):
        env = with_tools(self.kube.env)
        return subprocess.run(
            command, input=stdin, env=env, capture_output=True, text=True, timeout=60
        )

    def as_objects(self, text):
        dry_run = ("kubectl", "create", "--dry-run=server", "--validate=strict", "--filename=-")
        done = self.run(*dry_run, stdin=text)
        if done.returncode:
            return done.stderr
        missing = []
        for each in filter(None, yaml.safe_load_all(text)):
            schema = self.kinds[each["apiVersion"], each["kind"]]
            missing += self.missing_fields(each, schema, each["kind"])
        return f"required by the schema: {', '.join(missing)}" if missing else None

    def as_part_of(self, kind, text):
        part = yaml.safe_load(text)
        if not part.keys() & {"metadata", "spec"}:
            part = {"spec": part}
        minimal = {"kind": kind, "metadata": {"generateName": "docs-"}, **MINIMAL[kind]}
        return self.as_objects(yaml.safe_dump(merged(minimal, part)))

    def as_config(self, text):
        self.config.write_text(text)
        try:
            load_settings(self.config, needs_slurm=False)
        except ConfigError as error:
            return str(error)
        return None

    def as_chart_values(self, text):
        values = yaml.safe_load(text)
        if {"clusters", "fluxUri"}.isdisjoint(values.get("config", ())):
            values = merged({"config": {"slurmRestApi": "http://slurm:6820"}}, values)
        template = ("helm", "template", MANIFESTS / "chart", "--namespace=default", "--values=-")
        done = self.run(*template, stdin=yaml.safe_dump(values))
        if done.returncode:
            return done.stderr
        objects = list(filter(None, yaml.safe_load_all(done.stdout)))
        [config] = [e["data"]["config.yaml"] for e in objects if "config.yaml" in e.get("data", ())]
        [deployment] = [each for each in objects if each["kind"] == "Deployment"]
        return self.as_config(config) or self.as_objects(yaml.safe_dump(deployment))

    def as_anything(self, text):
        if re.search(r"^kind:", text, re.MULTILINE):
            return self.as_objects(text)
        attempts = {
            "part of a Pod": lambda: self.as_part_of("Pod", text),
            "part of a Job": lambda: self.as_part_of("Job", text),
            "a config file": lambda: self.as_config(text),
            "chart values": lambda: self.as_chart_values(text),
        }
        errors = []
        for name, attempt in attempts.items():
            if (error := attempt()) is None:
                return None
            errors.append(f"  As {name}: {error.strip()}")
        return "\n".join(errors)


@pytest.fixture
def validator(lab, kube, tmp_path):
    return Validator(kube, tmp_path)


def test_every_yaml_block_is_valid(validator):
    blocks = {}
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            blocks[f"{page.relative_to(ROOT)}:{line}"] = textwrap.dedent(block[1])

    errors = {place: validator.as_anything(text) for place, text in blocks.items()}

    assert blocks
    if report := "\n".join(f"{place}\n{error}" for place, error in errors.items() if error):
        pytest.fail(report, pytrace=False)


def test_a_mistake_in_each_sort_of_block_is_found(validator):
    mistakes = {
        "kind: Pod\napiVersion: v1\nmetadata: {name: a}\nspec: {scheduler: a}": "spec.scheduler",
        "tolerations: [{key: a, operator: Exist}]": "Exist",
        "template: {spec: {scheduler: a}}": "spec.template.spec.scheduler",
        "podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: A}]}]}": (
            "onPodConditions.status"
        ),
        "defaultMemory: lots": "`defaultMemory` is",
        "config: {defaultMemory: lots}": "`defaultMemory` is",
    }

    for text, expected in mistakes.items():
        assert expected in (validator.as_anything(text) or ""), text
