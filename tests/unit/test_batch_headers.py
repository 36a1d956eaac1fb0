"""The directives that say where and when a script runs. The e2e tests compare them with sbatch."""

from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.batch import option_values, scheduling, start_options
from bridge.batch.site import Site
from bridge.batch.translation import translate
from bridge.formats import names
from bridge.formats.dependency_record import read_ranges, write_ranges
from bridge.k8s import decode
from bridge.model.errors import InputError
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.node import Node
from bridge.model.selector import admits
from tests.unit.test_batch import objects, plan
from tests.unit.test_batch_sizes import machine

NOW = datetime(2030, 6, 15, 14, 30, 20, tzinfo=timezone(timedelta(hours=2)))


@pytest.mark.parametrize(
    ("value", "tasks", "parallelism"),
    [
        ("[0-3]", (0, 1, 2, 3), 4),
        ("[1-4]%2", (1, 2, 3, 4), 2),
        ("[1-3%2]", (1, 2, 3), 2),
        ("[1,3],[5-9:4],", (1, 3, 5, 9), 4),
        ("1-2%1,7", (1, 2, 7), 1),
        ("1-2%", (1, 2), 2),
    ],
)
def test_array_forms(value, tasks, parallelism):
    assert plan(f"--array={value}").array == option_values.Array(tasks, parallelism)


def test_spans_that_overlap_cost_no_more_than_their_text():
    spans = ",".join(f"{first}-9999" for first in range(10_000))
    assert len(option_values.array(",".join([spans] * 5)).tasks) == 10_000


@pytest.mark.parametrize(
    ("value", "moment"),
    [
        ("now+90", "2030-06-15T14:31:50"),
        ("now+2hours", "2030-06-15T16:30:20"),
        ("16:00", "2030-06-15T16:00:00"),
        ("14:30:50", "2030-06-16T14:30:50"),
        ("4:05PM", "2030-06-15T16:05:00"),
        ("12:10am", "2030-06-16T00:10:00"),
        ("noon", "2030-06-16T12:00:00"),
        ("tomorrow", "2030-06-16T00:00:00"),
        ("tomorrowTteatime", "2030-06-16T16:00:00"),
        ("2031-01-02T03:04:05", "2031-01-02T03:04:05"),
        ("07/04", "2030-07-04T00:00:00"),
        ("01/02-08:00", "2031-01-02T08:00:00"),
        ("010232", "2032-01-02T00:00:00"),
        ("now", None),
        ("2020-01-01", None),
    ],
)
def test_begin(value, moment):
    expected = moment and datetime.fromisoformat(f"{moment}+02:00").timestamp()
    assert plan(f"--begin={value}", site=Site(NOW)).begin == (expected or 0)


@pytest.mark.parametrize(
    ("value", "conditions", "any_of"),
    [
        ("AFTEROK:a-1:7_2,singleton", ["afterok:a-1", "afterok:7_2", "singleton"], False),
        ("after:east/7+5?afternotok:a_*", ["after:east/7+5", "afternotok:a"], True),
        ("7,7,afterok:8+5", ["afterany:7", "afterok:8"], False),
        ("0", [], False),
    ],
)
def test_dependency(value, conditions, any_of):
    found = plan(f"-d {value}").dependency
    assert ([*map(str, found.conditions)], found.any_of) == (conditions, any_of)


@given(st.text("afterok:,?+_*/019 nwTp-[]%", max_size=16))
def test_any_value_is_read_or_refused_with_the_fix(text):
    for parse in (
        lambda value: start_options.begin(value, NOW),
        lambda value: start_options.dependency(f"afterok:{value}", ""),
        option_values.node_names,
        option_values.array,
    ):
        try:
            parse(text)
        except ValueError as error:
            assert "write" in str(error) or "join" in str(error)  # noqa: PT017


@given(st.sets(st.integers(0, 60)))
def test_ranges_come_back(numbers):
    assert read_ranges(write_ranges(numbers)) == sorted(numbers)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-d afterok:", "write the name that `submit --parsable` prints"),
        ("-d afterok:1,afterok:2?singleton", "join all parts"),
        ("-d afterburstbuffer:1", "write singleton, or one of"),
        ("-d afterok:" + ":".join(map(str, range(1, 502))), "at most 500 jobs"),
        ("--begin=soon", "write a time such as"),
        ("--begin=2031-02-30", "write a time such as"),
        ("-x /etc/bad-nodes", "not a file"),
        ("-x n[1-999999999]r[1-999999999]", "at most 1024 nodes"),
        ("-x gpu2", r"no such node \(did you mean gpu1"),
    ],
    ids=lambda text: text[:30],
)
def test_a_refusal_names_the_line_and_the_cause(line, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        plan(line, site=Site(NOW, [machine("gpu1")], names_are_all=True))


@pytest.mark.parametrize("line", ["#SBATCH -J né", "#SBATCH --export=A=€", "#flux: --env=A=é"])
def test_a_directive_in_windows_1252_is_refused(line):
    with pytest.raises(InputError, match=r"line 2: --.* is not UTF-8"):
        translate(f"#!/bin/sh\n{line}\n".encode("cp1252"), "job.sh")


def test_the_rest_of_such_a_script_stays_as_it_is():
    data = "#!/bin/sh\n#SBATCH --comment=é -t 5 # “€”\necho é\n".encode("cp1252")
    assert translate(data, "job.sh").script == data


@pytest.mark.parametrize(("value", "directory"), [(".", None), ("./", None), ("../a", "../a")])
def test_a_relative_directory_is_not_the_containers(value, directory):
    (container,) = objects(f"-D {value}")[-1]["spec"]["template"]["spec"]["containers"]
    assert (plan(f"-D {value}").directory, container.get("workingDir")) == (directory, None)


def test_node_names():
    assert option_values.node_names("a,r[1-2]n[09-10,3] a,") == (
        "a", "r1n09", "r1n10", "r1n3", "r2n09", "r2n10", "r2n3",
    )  # fmt: skip


@pytest.mark.parametrize(
    ("name", "labels", "is_allowed"),
    [
        ("n3", {"disk": "ssd"}, True),
        ("n3", {}, False),
        ("n1", {"disk": "ssd"}, False),
        ("n1", {"disk": "ssd", names.NODE_NAME_LABEL: "n3"}, True),
        ("n3", {"disk": "ssd", names.NODE_NAME_LABEL: "N_2"}, False),
    ],
)
def test_exclude_goes_by_slurms_names_and_keeps_a_templates_affinity(name, labels, is_allowed):
    term = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    base = {"spec": {"template": {"spec": {"affinity": {"nodeAffinity": required}}}}}
    job = objects(base=base)[-1]

    scheduling.constrain(job, plan("-x n1,N_2"))

    affinity = decode.unsaved_pod(job["spec"]["template"], "ns", DEFAULT_TABLE).needs.affinity
    assert admits(affinity, Node(name=name, uid="", labels=labels)) == is_allowed
