import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import manifest
from bridge.batch import option_values, substitution
from bridge.batch.objects import Submission, slug
from bridge.batch.plan import plan_of
from bridge.batch.script import read_script, split
from bridge.model.errors import InputError
from bridge.model.resources import Gres


def text_of(*lines):
    return "\n".join(["#!/bin/sh", *(f"#SBATCH {line}" for line in lines), "true\n"])


def plan(*lines, **options):
    return plan_of(read_script(text_of(*lines).encode(), "job.sh"), **options)


def objects(*lines, base=None, body=b"#!/bin/sh\n", arguments=()):
    fixed = {"image": "i", "scheduler": "s", "gpu_resource": "nvidia.com/gpu", "name": "j"}
    return Submission(plan=plan(*lines), script=body, arguments=arguments, **fixed).objects(base)


@pytest.mark.parametrize(
    ("line", "nodes", "cpus", "memory_mib", "gres"),
    [
        ("", 1, 1, None, ()),
        ("-n8 -c2 --mem-per-cpu=1G", 1, 16, 16384, ()),
        ("-N2 -n5", 2, 3, None, ()),
        ("-n8 --ntasks-per-node=4", 2, 4, None, ()),
        ("-N1-4 -n6 --ntasks-per-node=2", 3, 2, None, ()),
        ("-N2 --ntasks-per-node=4 --gpus-per-task=1", 2, 4, None, (Gres("gpu", None, 4),)),
        ("-N2 -G a100:4 --cpus-per-gpu=3 --mem-per-gpu=10", 2, 6, 20, (Gres("gpu", "a100", 2),)),
        ("--gres=gpu,fpga:2 --mincpus=3", 1, 3, None, (Gres("gpu"), Gres("fpga", None, 2))),
        ("--gpus=8 --gpus-per-node=4", 2, 1, None, (Gres("gpu", None, 4),)),
        ("--gpus=4 --gpus-per-task=1", 1, 4, None, (Gres("gpu", None, 4),)),
        ("--gres=gpu:0 --gpus=0 --mem=0", 1, 1, None, ()),
    ],
)
def test_sizes(line, nodes, cpus, memory_mib, gres):
    found = plan(line)
    assert (found.nodes, found.cpus, found.memory_mib, found.gres) == (
        nodes,
        cpus,
        memory_mib,
        gres,
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"\n{text}".encode(),
    ],
)
def test_how_an_editor_saved_it_makes_no_difference(save):
    text = text_of("-J né", "-t 5")
    script = read_script(save(text), "job.sh")

    assert script.body == text.encode()
    assert plan_of(script).annotations == {"job-name": "né", "timelimit": "5"}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("damage", [b"\x80", b"\x00", b"\xdc\xdcxx", b"\xd8\xd8", b"\xd8\xd8xx"])
def test_damaged_utf_16_is_refused(encoding, damage):
    with pytest.raises(InputError, match="damaged UTF-16"):
        read_script("\ufeff#!/bin/sh\necho ".encode(encoding) + damage, "job.sh")


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_bytes_that_are_not_utf_8_stay_as_they_are(mark):
    body = b"#!/bin/sh\necho \xe9\x80\n"
    assert read_script(mark + body, "job.sh").body == body


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--nodelist=n3", "line 2: --nodelist cannot be honoured"),
        ("--partiton=x", "did you mean --partition"),
        ("--mem=lots", "line 2: --mem is 'lots': write a whole number"),
        ("-J 'open", "is not closed"),
        ("-N2 -a 1-3", "has one node here"),
        ("-N2 -n9 --ntasks-per-node=4", "need 3 nodes"),
        ("-a 0-999999999", "at most 10000"),
        ("-N 5000", "at most 4096"),
        ("--mem-per-gpu=1G", "needs --gpus"),
        ("--gres=gpu:1 --gpus-per-node=4", "make them agree"),
        ("hetjob", "heterogeneous"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(line, message):
    with pytest.raises(InputError, match=message):
        plan(line)


def test_each_directive_that_is_left_out_is_named():
    data = text_of("-o x.log --mail-type=END", "-w n3").encode() + b"#SBATCH -t 5\n"

    notes = " ".join(plan_of(read_script(data, "job.sh"), force=True).notes)

    for named in ("--output", "--mail-type", "--nodelist", "line 5 is only a comment"):
        assert named in notes


def test_a_gang():
    files, service, job = objects("-N2 -c4 --mem=1G --gpus-per-node=a100:2 -p gpu -A a -q q -t 1-0")
    pod = job["spec"]["template"]["spec"]
    options = {k.split("/")[1]: v for k, v in job["metadata"]["annotations"].items()}

    assert options == {
        "job-name": "job.sh", "partition": "gpu", "account": "a", "qos": "q", "timelimit": "1440",
        "gres": "gres/gpu:a100:2", "gang": "true", "spread": "true",
    }  # fmt: skip
    limits = {"memory": "1024Mi", "nvidia.com/gpu": "2"}
    assert pod["containers"][0]["resources"] == {
        "requests": {**limits, "cpu": "4"},
        "limits": limits,
    }
    assert {"name": "MASTER_ADDR", "value": "j-0.j"} in pod["containers"][0]["env"]
    assert pod["subdomain"] == service["metadata"]["name"] == files["metadata"]["name"] == "j"


def test_a_script_that_is_not_utf_8_travels_whole():
    assert objects(body=b"#!\xff")[0]["binaryData"] == {"script": "IyH/"}


def test_a_template_keeps_what_the_script_does_not_say():
    container = {"name": "site", "volumeMounts": [{"name": "data"}]}
    base = {
        "kind": "Job",
        "spec": {"backoffLimit": 2, "template": {"spec": {"containers": [container]}}},
    }

    spec = objects("-c2", base=base)[-1]["spec"]

    made = spec["template"]["spec"]["containers"][0]
    assert (spec["backoffLimit"], made["name"], made["volumeMounts"][0]) == (
        2,
        "site",
        {"name": "data"},
    )
    assert made["resources"]["requests"] == {"cpu": "2"}


def test_a_directive_replaces_the_annotation_of_a_templates_pod():
    prefix = "slurmjob.slinky.slurm.net/"
    pod = {"metadata": {"annotations": {f"{prefix}qos": "site", f"{prefix}account": "site"}}}

    job = objects("-q mine", base={"spec": {"template": pod}})[-1]

    assert job["metadata"]["annotations"][f"{prefix}qos"] == "mine"
    assert job["spec"]["template"]["metadata"] == {"annotations": {f"{prefix}account": "site"}}


@pytest.mark.parametrize(
    ("line", "resources"),
    [
        ("", {"requests": {}, "limits": {"cpu": 16}}),
        ("-c2", {"requests": {"cpu": "2"}, "limits": {"cpu": "2"}}),
    ],
)
def test_a_templates_cpus_and_namespace_hold(line, resources):
    pod = {"containers": [{"resources": {"limits": {"cpu": 16}}}]}

    files, job = objects(
        line, base={"metadata": {"namespace": "team"}, "spec": {"template": {"spec": pod}}}
    )

    assert job["spec"]["template"]["spec"]["containers"][0]["resources"] == resources
    assert files["metadata"]["namespace"] == "team"


SITE = b"""
apiVersion: v1
kind: X
spec:
  bare: ${A}
  quoted: "${A}"
  mixed: a-${B:-none}-$${A}-$HOME
"""


def test_a_template_is_filled():
    (found,) = substitution.fill(SITE, "t", {"A": "4"}, {})
    assert found["spec"] == {"bare": 4, "quoted": "4", "mixed": "a-none-${A}-$HOME"}


@pytest.mark.parametrize(
    ("given", "message"), [({}, "needs --set A=VALUE"), ({"A": "", "C": ""}, r"has no \$\{C\}")]
)
def test_a_key_that_is_missing_or_unused_is_named(given, message):
    with pytest.raises(InputError, match=message):
        substitution.fill(SITE, "t", given, {})


@given(st.text())
def test_a_value_stays_text_in_a_template(value):
    assert substitution.fill(SITE, "t", {"A": value}, {})[0]["spec"]["quoted"] == value


@given(st.lists(st.text(st.characters(exclude_characters="\\"))))
def test_quoted_words_come_back(words):
    assert split(shlex.join(words), "") == words


@given(st.lists(st.text("-=NnacGJt 0129,:%'\"\\#memgpus", max_size=14), max_size=4))
def test_any_directives_give_a_plan_or_a_clear_error(lines):
    try:
        found = plan(*lines)
    except InputError as error:
        assert str(error).endswith(".")  # noqa: PT017
    else:
        assert 1 <= found.nodes <= found.tasks


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20), st.integers(1, 5)), min_size=1))
def test_an_array_has_the_indexes_of_its_spans(spans):
    text = ",".join(f"{first}-{first + more}:{step}" for first, more, step in spans)
    wanted = {n for first, more, step in spans for n in range(first, first + more + 1, step)}
    assert option_values.array(f"{text}%2") == option_values.Array(
        (*sorted(wanted),), min(2, len(wanted))
    )


@given(st.text())
def test_any_job_name_gives_a_name_that_kubernetes_takes(text):
    name = slug(text)
    assert name[0].isalpha()
    assert name[-1].isalnum()
    assert len(name) <= 45
    assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789-")


@given(st.text("ab:-[]{}&*!|>\"'# \n\t<=", max_size=30))
def test_any_manifest_is_read_or_refused_clearly(text):
    try:
        found = manifest.read(f"apiVersion: v1\nkind: X\nspec: {text}".encode(), "m")
    except InputError as error:
        assert str(error).startswith("m")  # noqa: PT017
    else:
        assert manifest.read(manifest.write(found).encode(), "m")[0]["kind"] == "X"
