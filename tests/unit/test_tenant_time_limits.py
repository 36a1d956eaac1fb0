"""The tenants' `timelimit`, `exclusive` and `wckey`."""

import pytest

from bridge import plain_yaml
from bridge.model.errors import InvalidRequestError, NotAllowedError
from bridge.model.policy import Policy
from bridge.model.workload import Workload
from bridge.workloads.request import read_group_spec
from bridge.workloads.tenancy import Rules
from bridge.workloads.tenants_setting import read_tenants
from tests.unit.samples import inventory, pod


def tenancy(entry):
    return read_tenants(plain_yaml.load(f"ns: {{{entry}}}"))


def spec(entry, *members, running=False):
    policy = Policy(partition="batch", tenancy=tenancy(entry))
    return read_group_spec(members, "p", policy, inventory(), running=running)


@pytest.mark.parametrize(
    ("entry", "stated", "deadline", "minutes"),
    [
        ("{default: 1h, max: 2d}", "", None, 60),
        ("{Default: ' 1:00:00 ', MAX: 2-0}", "2d", None, 2880),
        ("{max: 2h}", "", None, 120),
        ("90", "", None, 90),
        ("{default: 1h}", "unlimited", None, 0),
        ("{default: unlimited, max: unlimited}", "", None, 0),
        ("{extend: yes}", "", None, None),
        ("{default: 1h, max: 2h}", "", 300, 5),
        ("{default: 1h, max: 2h}", "", 86400, 120),
    ],
)
def test_the_time_limit(entry, stated, deadline, minutes):
    member = pod(job={"timelimit": stated}, workload=Workload(deadline=deadline))
    assert spec(f"timelimit: {entry}", member).request.time_limit == minutes


@pytest.mark.parametrize(
    ("entry", "job", "setting"),
    [
        ("timelimit: 2h", {"timelimit": "121"}, "above 2 h.*`tenants.ns.timelimit.max`"),
        ("timelimit: {max: 2h}", {"timelimit": "0"}, "`tenants.ns.timelimit.max`"),
        ("exclusive: no", {"exclusive": "true"}, "`tenants.ns.exclusive.allowed`"),
        ("exclusive: True", {"exclusive": "false"}, "`tenants.ns.exclusive.allowed`"),
        ("wckey: {allowed: beam-*}", {"wckey": "other"}, "`tenants.ns.wckey.allowed`"),
    ],
)
def test_what_is_not_allowed_names_the_setting_but_does_not_stop_a_recovery(entry, job, setting):
    with pytest.raises(NotAllowedError, match=setting):
        spec(entry, pod(job=job))
    assert spec(entry, pod(job=job), running=True).options == spec(entry, pod()).options


def test_exclusive_and_wckey_have_defaults_and_choices():
    entry = "exclusive: {default: yes, allowed: [no]}, wckey: {default: beam, allowed: beam-*}"
    plain, chosen = spec(entry, pod()), spec(entry, pod(job={"exclusive": "0", "wckey": "beam-2"}))
    assert (plain.options.exclusive, plain.request.wckey) == (True, "beam")
    assert (chosen.options.exclusive, chosen.request.wckey) == (False, "beam-2")


def test_a_queued_job_over_a_new_maximum_is_forbidden():
    rules = Rules(tenancy("timelimit: 1h"), "ns")
    assert [rules.forbids({"time_limit": each}, []) for each in (60, 61, 0)] == [False, True, True]


def test_only_running_members_may_differ_in_their_time_limit():
    def gang(node):
        return [pod(name, job={"timelimit": name[1:]}, node=node) for name in ("a10", "b20")]

    assert spec("", *gang("n1"), running=True).request.time_limit == 10
    with pytest.raises(InvalidRequestError, match="Make them agree"):
        spec("", *gang(None))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("timelimit: soon", "at ns.timelimit.default, write minutes"),
        ("timelimit: {default: 2h, max: 1h}", "`max` is below `default`"),
        ("timelimit: {default: unlimited, max: 1h}", "`max` is below `default`"),
        ("timelimit: {extend: maybe}", "at ns.timelimit.extend, write"),
        ("timelimit: {maximum: 1h}", "unknown key 'maximum'"),
        ("timelimit: [1]", "at ns.timelimit, write a mapping"),
        ("exclusive: sometimes", "at ns.exclusive, write"),
    ],
)
def test_a_bad_setting_names_its_place(entry, message):
    with pytest.raises(ValueError, match=message):
        tenancy(entry)
