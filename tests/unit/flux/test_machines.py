import pytest

from bridge.flux import wire
from bridge.flux.nodes import read_machines
from bridge.formats.nodes import encode_drain
from bridge.model.ownership import Owner
from bridge.model.resources import Gres, Size

MARK = Owner("a", "b").mark


def read(hosts="n[0-3]", queues=None, **status):
    execution = {
        "R_lite": [
            {"rank": "3", "children": {"core": "0-7", "gpu": "0-1"}},
            {"rank": "0-2", "children": {"core": "0-3"}},
        ],
        "nodelist": [hosts],
        "properties": {"fast": "2-3", "big": "3"},
    }
    status = wire.ResourceStatus(**{"R": {"execution": execution}, "online": "0-3", **status})
    return read_machines(status, wire.Config(queues=queues or {}), MARK)


def test_sizes_and_properties():
    (plain, _), (large, _) = read()[0], read()[3]
    assert (plain.name, plain.size, plain.shareable, plain.gres) == ("n0", Size(4), True, ())
    assert (large.size, large.shareable) == (Size(8, 0, 2), False)
    assert (large.gres, large.features) == ((Gres("gpu", None, 2),), {"fast", "big"})
    assert plain.partitions == {"default"}


def test_a_queue_has_the_nodes_with_its_properties():
    queues = {"all": {}, "small": {"requires": ["fast", "^big"]}, "virtual": {"parent": "small"}}
    found = [machine.partitions for machine, _ in read(queues=queues).values()]
    assert found == [{"all"}, {"all"}, {"all", "small", "virtual"}, {"all"}]


def test_an_offline_or_torpid_node_is_down():
    found = [(m.unusable, status.state) for m, status in read(online="1-3", torpid="1").values()]
    assert found == [(True, "down"), (True, "down"), (False, "up"), (False, "up")]


def test_only_a_drain_with_our_mark_is_ours():
    ours, theirs = (encode_drain(mark, "cordoned") for mark in (MARK, Owner("c", "b").mark))
    drain = {"0": {"reason": ours}, "1": {"reason": theirs}, "2": {}}
    found = [(m.drained, s.our_cause, s.taken_out) for m, s in read(drain=drain).values()]
    assert found == [(True, "cordoned", False), *[(True, None, True)] * 2, (False, None, False)]


def test_excluded_ranks_and_those_that_share_a_name_are_left_out():
    assert [*read(hosts="a,b,a,c", exclude="1")] == [3]


def test_names_that_do_not_match_the_ranks_are_refused():
    with pytest.raises(ValueError, match="shorter"):
        read(hosts="n[0-2]")
