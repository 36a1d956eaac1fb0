"""What Slurm is asked for a pod's claims and extended resources."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.config_file import load_settings
from bridge.k8s import cpu_groups
from bridge.model.errors import ConfigError, InvalidRequestError
from bridge.model.gres import DEFAULT_TABLE, GresTable
from bridge.model.job import Request
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.storage import Storage
from bridge.placement.claims import with_claims
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.device_choices import DeviceChoices
from bridge.placement.devices import cores
from bridge.reconcile.planning import group_spec_of, plan_request
from bridge.slurmrest import gres
from tests.unit import dra, samples
from tests.unit.dra import GPU, claim, wanting

BY_CLASS = "deviceclass.resource.kubernetes.io/"
SAME_ROOT = [{"matchAttribute": f"{GPU}/root"}]


def model(name):
    return f"device.attributes['{GPU}'].model == '{name}'"


def gpus(*models):
    return [dra.device(f"gpu-{n}", model=each, root=n // 2) for n, each in enumerate(models)]


async def plan(layout, claims=(), pods=None, classes=None, table=DEFAULT_TABLE, **job):
    """`layout` gives each node's devices and its GRES. Returns the request, or else the reason."""
    slices = [dra.resource_slice(name, listed) for name, (listed, _) in layout.items()]
    devices = (await dra.filled(slices, classes or [dra.device_class()], claims, table)).snapshot()
    policy, nodes, machines = Policy(gres=table), [], []
    for name, (listed, text) in layout.items():
        node = samples.node(name, taints=(policy.taint,), labels={"name": name})
        plugin = {} if listed else {"nvidia.com/gpu": 1}
        nodes.append(replace(node, allocatable={**node.allocatable, **plugin}))
        size = Size(4, 8192, gres.count_gpus(text))
        machines.append(replace(samples.machine(name), gres=gres.parse(text), size=size))
    cluster = ClusterSnapshot(samples.inventory(*machines), nodes, policy, devices=devices)
    pods = pods or [samples.pod(c.name, job, device_claims=(c.name,)) for c in claims]
    choices = DeviceChoices(nodes, devices)
    members = [with_claims(each, Storage(), devices, table, choices) for each in pods]
    spec = group_spec_of(members, "p", cluster, policy)
    request = plan_request(spec, members, cluster, Storage(), policy)
    if not isinstance(request, Request):
        return str(request)
    return request.gres.removeprefix("gres/"), *request.excluded


MIXED = {"mixed": (gpus("a", "a", "h", "h"), "gpu:4")}
TYPED = {"typed": (gpus("a", "a", "h", "h"), "gpu:a100:2,gpu:h100:2")}
UNIFORM = {"as": (gpus("a", "a"), "gpu:2"), "hs": (gpus("h", "h"), "gpu:2")}


@pytest.mark.parametrize(
    ("layout", "wanted", "job", "expected"),
    [
        (UNIFORM | MIXED, wanting(1, model("h")), {}, ("gpu:1", "as", "mixed")),
        (TYPED | MIXED, wanting(2, model("h")), {}, ("gpu:h100:2", "mixed")),
        (UNIFORM | MIXED, wanting(2, model("h")), {"exclusive": "true"}, ("gpu:2", "as")),
        (UNIFORM | MIXED, [wanting(1, model("h")), wanting(1, model("a"))], {}, ("gpu:1",)),
        (UNIFORM, [wanting(1, model("h")), wanting(2)], {}, ("gpu:1", "as")),
        (UNIFORM, [wanting(1, model("b")), wanting(1, None, "nic"), wanting(2)], {}, ("gpu:2",)),
    ],
)
async def test_whichever_devices_slurm_picks_will_do(layout, wanted, job, expected):
    assert await plan(layout, [claim(wanted)], **job) == expected


@pytest.mark.parametrize(
    ("layout", "wanted", "job", "expected"),
    [
        (MIXED, wanting(1, model("h")), {}, "1 is left out, since Slurm could pick devices"),
        (TYPED, wanting(1, model("h")), {"gres": "gpu:a100:1"}, "Slurm could pick devices"),
        (UNIFORM, wanting(1, model("b")), {}, "2 are short of devices that satisfy the claim's"),
        (MIXED, wanting(1, f"device.attributes['{GPU}'].x"), {}, "r0 fails (no such key 'x')"),
        (MIXED, wanting(1, "ip('::1').family() == 6"), {}, "ResourceClaim c cannot be evaluated"),
    ],
)
async def test_a_claim_that_cannot_be_served_says_why(layout, wanted, job, expected):
    assert expected in await plan(layout, [claim(wanted)], **job)


async def test_a_class_whose_selector_fails_on_every_device_says_why():
    classes = [dra.device_class(selector=f"device.attributes['{GPU}'].tpye == 'gpu'")]
    reason = await plan(MIXED, [claim(wanting())], classes=classes)
    assert f"DeviceClass {GPU} cannot be evaluated: no such key 'tpye'" in reason


async def test_match_attribute_needs_alike_devices_or_the_whole_node():
    layout, pair = UNIFORM | MIXED, claim(wanting(2), constraints=SAME_ROOT)
    assert await plan(layout, [pair]) == ("gpu:2", "mixed")
    assert await plan(layout, [pair], exclusive="true") == ("gpu:2",)
    assert await plan(layout, [claim(wanting(1), constraints=SAME_ROOT)]) == ("gpu:1",)


async def test_a_gang_is_not_packed_where_only_some_members_would_find_devices():
    claims = [claim(wanting(2, model("h")), name=name) for name in "ab"]
    reason = await plan(MIXED, claims, exclusive="true")
    assert "short of matching devices for all the members" in reason


@pytest.mark.parametrize(
    ("made", "named"),
    [
        (claim(wanting(2), constraints=[{"distinctAttribute": "a/b"}]), "distinctAttribute"),
        (claim([wanting(allocationMode="All")]), "allocationMode All"),
        (claim(*[[wanting(1), wanting(2)]] * 5), "more than 16 combinations"),
        (claim(*[wanting(1, "true")] * 17), "more than 16 requests"),
        (claim(wanting(2), constraints=SAME_ROOT * 9), "more than 8 constraints"),
    ],
)
async def test_what_is_not_supported_is_refused_by_name(made, named):
    with pytest.raises(InvalidRequestError, match=named):
        await plan({}, [made])


def asking(resource, **spec):
    return [samples.pod(spec={"containers": [samples.asking({resource: "1"})], **spec})]


async def test_an_extended_resource_name_means_the_class_unless_a_device_plugin_offers_it():
    classes = [dra.device_class(extendedResourceName="nvidia.com/gpu")]
    layout = {"plugin": ([], "gpu:1"), **MIXED}
    anywhere = asking("nvidia.com/gpu")
    on_dra = asking("nvidia.com/gpu", nodeSelector={"name": "mixed"})
    assert await plan(layout, pods=anywhere, classes=classes) == ("gpu:1", "mixed")
    assert await plan(layout, pods=on_dra, classes=classes) == ("gpu:1", "plugin")


async def test_the_newest_class_with_an_extended_resource_name_wins():
    years = {"old": 2020, "b": 2021, "a": 2021, "older": 2019}
    classes = [
        dra.device_class(name, created=f"{year}-01-01T00:00:00Z", extendedResourceName="a.io/b")
        for name, year in years.items()
    ]
    assert (await dra.filled([], classes)).snapshot().by_resource == {"a.io/b": "a"}


async def test_a_class_with_the_selectors_of_a_mapped_one_shares_its_devices():
    classes, pods = [dra.device_class(), dra.device_class("other")], asking(BY_CLASS + "other")
    assert await plan(MIXED, pods=pods, classes=classes) == ("gpu:1",)
    with pytest.raises(InvalidRequestError, match="not in the admin's `gres` table"):
        await plan(
            MIXED, pods=pods, classes=classes, table=GresTable.of({BY_CLASS + "other": "none"})
        )


def table_of(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return load_settings(tmp_path / "config.yaml", needs_slurm=False).policy.gres


def profile(name="whole", backend="{type: indexed-gres, gresName: gpu}"):
    selector = f"device.driver == '{GPU}'"
    return f'{{name: {name}, driver: {GPU}, selector: "{selector}", backend: {backend}}}'


@pytest.mark.parametrize(
    ("config", "third"),
    [
        ("", "gpu-2"),
        ("deviceOrder: string", "gpu-10"),
        (f"deviceProfiles: [{profile()}]", "gpu-10"),
        (f"deviceProfiles: [{profile()}]\ndeviceOrder: natural", "gpu-2"),
    ],
)
async def test_the_order_of_devices_changes_only_by_a_setting(tmp_path, config, third):
    slices, table = [dra.resource_slice("n1", gpus(*"a" * 11))], table_of(tmp_path, config)
    cache = await dra.filled(slices, [dra.device_class()], table=table)
    assert cache.snapshot().of_class("n1", GPU)[2].name == third


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        ("gpu", "write a list of up to 256 profiles"),
        ("[{name: a, drivr: b}]", "profile 1 has the unknown key 'drivr' (did you mean driver?)"),
        (f"[{profile('a:b')}]", "at profile 1, set `name` to letters"),
        (f"[{profile(backend='{type: gres}')}]", "set `type` to indexed-gres or core-bitmap"),
        (f"[{profile(backend='{type: indexed-gres}')}]", "backend of whole, set `gresName`"),
        (f"[{profile()}, {profile('other')}]", "two profiles have the selector"),
    ],
)
def test_a_mistake_in_a_profile_is_named(tmp_path, value, fix):
    with pytest.raises(ConfigError) as error:
        table_of(tmp_path, f"deviceProfiles: {value}")
    assert fix in str(error.value)


@given(st.sets(st.integers(0, 40), min_size=1), st.text("0189,->;", max_size=12))
def test_a_list_of_cpus_is_read_whole_and_no_layout_raises(cpus, layout):
    starts = [each for each in sorted(cpus) if each - 1 not in cpus]
    ends = [each for each in sorted(cpus) if each + 1 not in cpus]
    text = ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True))
    assert [each.cpu for each in group(text, layout)] == sorted(cpus)
    assert all(0 <= each < 8192 for each in cpu_groups.cpu_set(layout))


def group(cpus, layout):
    listed = dra.device("socket", cpuIDs=cpus, smtLayout=layout, socketID=0)
    return dra.resource_slice(
        "n1", [listed | {"allowMultipleAllocations": True}], "dra.cpu"
    ).devices


@pytest.mark.parametrize(
    ("cpus", "layout", "expected"),
    [
        ("1-2,9-10", "0-15>8", [[1, 9], [2, 10]]),
        ("0-3", "0-3>1", [[0, 1], [2, 3]]),
        ("0-1", "0-7", [[0], [1]]),
        ("1-5", "0-3>2;4-5", [[1, 3]]),
        ("0-1", "", []),
    ],
)
def test_a_groups_cores(cpus, layout, expected):
    assert [[each.cpu for each in core] for core in cores(group(cpus, layout))] == expected
