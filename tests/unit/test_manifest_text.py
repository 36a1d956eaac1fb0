"""A manifest's values come out as they went in, and a vast one is refused before it is built."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import manifest
from bridge.batch import substitution
from bridge.batch.translation import translate
from bridge.client.manifest_pods import pods_in_manifest
from bridge.config_file import load_settings
from bridge.k8s import schema
from bridge.model.errors import InputError
from bridge.model.gres import DEFAULT_TABLE
from tests.unit.test_cli import run

HEAD = "apiVersion: v1\nkind: X\n"
POD = """\
apiVersion: batch/v1
kind: Job
metadata: {name: j}
spec:
  parallelism: 2
  template:
    spec:
      nodeSelector: {any: key}
      containers:
      - name: c
        resources: {limits: {memory: 1Gi, hugepages-2Mi: 2Mi}}
"""


def spec_of(text):
    return substitution.fill((HEAD + text).encode(), "t.yaml", {}, {})[0]["spec"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("spec: |\n  a  \n  b\t\n   \n  c\xa0d\n", "a  \nb\t\n \nc\xa0d\n"),
        ("spec: |\r\n  a \r\n  b", "a \nb\n"),
        ("spec: ['\xa0', 5\xa0km]", ["\xa0", "5\xa0km"]),
        ("spec:\n  a:\tb\t\n  c:\t[1,\t2]\t# d", {"a": "b", "c": [1, 2]}),
        ("spec: {on: a, 1.10: b, 010: c}", {"on": "a", "1.10": "b", "010": "c"}),
        ("a: &a {b: 1, c: 1}\nspec: {<<: *a, c: 2}", {"b": 1, "c": 2}),
    ],
)
def test_a_templates_text_is_kept(text, value):
    assert spec_of(text) == value


@given(st.dictionaries(st.text(), st.text() | st.text("a \t\n\r\x85\xa0\u2028#:")))
def test_any_text_survives_json_and_a_dry_run(values):
    objects = [{"apiVersion": "v1", "kind": "X", "metadata": {}, "data": values}]

    assert manifest.read(json.dumps(objects[0], indent="\t").encode(), "m") == objects
    assert manifest.read(manifest.write(objects).encode(), "m") == objects


@pytest.mark.parametrize("text", ["y", "N", "1e3", "0o14", "08", "1_0"])
def test_a_dry_run_quotes_what_kubectl_would_not_take_as_text(text):
    assert manifest.write([{"a": text}]) == f'a: "{text}"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spec:\n\xa0\xa0a: b", "line 4: replace each no-break space"),
        ("spec:\xa0b\nc: d", "line 4: .* replace each no-break space"),
        ("spec:\xa0b\n\n  c: d", "replace each no-break space"),
        ("```\n", "line 3: .* remove the Markdown fence"),
        ("spec:\n\ta: b", "line 4: .* use spaces, not tabs"),
        ("spec: é\n#\x1b", "line 4: .* control character"),
        ("spec: [" + "1," * 500_000 + "]", "line 3: it has over 200000 values"),
        (f"a: &a {'x' * 400_000}\nspec: [{'*a,' * 100_000}]", "line 4: .* 4 MiB of text"),
        ("spec: &a [*a]", "aliases repeat too much"),
        (
            "a0: &a0 {a: 1}\n"
            + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
            "aliases repeat too much",
        ),
        ("spec: " + "[" * 101 + "]" * 101, "over 100 levels deep"),
        (f"a: &a {'[' * 60}{']' * 60}\nspec: {'[' * 60}*a{']' * 60}", "over 100 levels deep"),
        ("...\n%TAG !a! x\n---", "line 4: remove the %TAG"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_refusal_names_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        spec_of(text)


def test_json_has_the_same_limit_of_depth():
    text = '{"apiVersion": "v1", "kind": "X", "spec": %s}'
    assert manifest.read((text % ("[" * 99 + "]" * 99)).encode(), "m")
    with pytest.raises(InputError, match="over 100 levels deep"):
        manifest.read((text % ("[" * 100 + "]" * 100)).encode(), "m")


def test_a_config_file_takes_a_tab_after_a_colon_and_limits_aliases(tmp_path):
    (path := tmp_path / "config.yaml").write_text("partition:\tbatch\n")
    assert load_settings(path, needs_slurm=False).partition == "batch"

    path.write_text(f"partition: &a {'x' * 100_000}\nallowedPartitions: [{'*a,' * 30_000}]")
    with pytest.raises(InputError, match=r"line 2: .* aliases repeat too much"):
        load_settings(path, needs_slurm=False)


def test_a_jobspec_limits_aliases():
    with pytest.raises(InputError, match="aliases repeat too much"):
        translate(f"version: &a {'x' * 20_000}\ntasks: [{'*a,' * 300}]".encode(), "job")


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("explain -f -", 'apiVersion: v1\nkind: "\\e[2J\\x9b"\nmetadata: 1'),
        ("explain -f -", 'apiVersion: v1\nkind: Pod\nmetadata: {name: "\\e[2J\\r"}'),
        ("submit --template - --set \x1b[2J=1", HEAD),
    ],
)
def test_an_error_shows_no_control_character(command, text):
    shown = run(*command.split(), given=text).stderr

    assert "\\x1b[2J" in shown
    assert shown.replace("\n", "").isprintable()


def pods_in(text):
    return pods_in_manifest(manifest.read(text.encode(), "m"), "m", "ns", DEFAULT_TABLE)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("parallelism", "paralelism", r"'spec.paralelism' \(did you mean parallelism"),
        ("nodeSelector", "nodeselector", "did you mean nodeSelector"),
        ("resources", "resource", r"spec.containers\[0\].resource' \(did you mean resources"),
        ("limits", "limit", "did you mean limits"),
        ("memory", "memroy", "limits.memroy'; write cpu, memory"),
        ("memory: 1Gi", "gpu: 1", "such as nvidia.com/gpu"),
        ("{name: j}", "{name: j, annotation: {}}", "did you mean annotations"),
        (
            "      nodeSelector",
            "    nodeSelector: {}\n    spec:\n      nodeSelector",
            "a pod's spec",
        ),
    ],
)
def test_explain_refuses_a_misspelt_or_misplaced_field(right, wrong, message):
    assert pods_in(POD).notes == []
    with pytest.raises(InputError, match=message):
        pods_in(POD.replace(right, wrong))


def test_explain_checks_the_pods_of_a_custom_kind_and_a_pod_group():
    custom = POD.replace("batch/v1", "example.com/v1").replace("parallelism", "workers")
    assert pods_in(custom).notes == []
    with pytest.raises(InputError, match="did you mean limits"):
        pods_in(custom.replace("limits", "limit"))
    with pytest.raises(InputError, match="did you mean minMember"):
        pods_in("{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, spec: {minMembers: 2}}")


def test_explain_names_a_field_that_a_later_kubernetes_may_have():
    (note,) = pods_in(POD.replace("parallelism", "zzz")).notes
    assert note == "m: the Job j has the unknown field 'spec.zzz', which is ignored."


def test_no_example_has_an_unknown_field():
    examples = Path(__file__).parents[2] / "examples"
    paths = [*examples.glob("gangs/*.yaml"), *examples.glob("owners/*.yaml")]
    objects = [each for path in paths for each in manifest.read(path.read_bytes(), path.name)]

    assert len(objects) > 15
    assert [field for each in objects for field in schema.unknown_fields(each)] == []
