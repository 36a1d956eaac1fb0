"""CEL selectors, evaluated by the real process."""

import asyncio
import random
import sys
from unittest.mock import AsyncMock, Mock

import pytest

from bridge.k8s import cel_process, device_cache
from bridge.k8s.cel_process import Evaluator, EvaluatorError
from tests.unit import dra

A = "device.attributes['gpu.nvidia.com']"
MEMORY = "device.capacity['gpu.nvidia.com'].memory"
LISTED = {
    "name": "gpu-0",
    "attributes": {
        "productName": {"string": "NVIDIA H100"},
        "index": {"int": 3},
        "healthy": {"bool": True},
        "driverVersion": {"version": "550.54.15+build"},
        "resource.kubernetes.io/pcieRoot": {"string": "pci0000:00"},
    },
    "capacity": {"memory": {"value": "80Gi"}},
}
(H100,) = dra.resource_slice("n1", [LISTED]).devices
TRUE = [
    f"device.driver == 'gpu.nvidia.com' && {A}.index == 3 && {A}['healthy']",
    f"{A}.index in [1, 3] || false",
    f"{A}.productName.lowerAscii().matches('^.*h100.*$')",
    "device.attributes['resource.kubernetes.io'].pcieRoot.startsWith('pci')",
    f"{MEMORY}.compareTo(quantity('80Gi')) == 0 && {MEMORY} == quantity('81920Mi')",
    f"{MEMORY}.isGreaterThan(quantity('80G')) && {MEMORY}.isLessThan(quantity('1Ti'))",
    f"{MEMORY}.sub(quantity('79Gi')).add(1).asInteger() == 1073741825",
    "!quantity('1500m').isInteger() && quantity('-1k').sign() == -1 && !isQuantity('1GB')",
    "quantity('1500m').asApproximateFloat() == 1.5",
    f"{A}.driverVersion.isGreaterThan(semver('550.9.0')) && {A}.driverVersion.minor() == 54",
    f"{A}.driverVersion == semver('550.54.15') && !isSemver('1.2')",
    "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))",
    "semver('1.0.0-rc.1').isLessThan(semver('1.0.0'))",
    f"cel.bind(gpu, {A}, gpu.healthy && gpu.?absent.orValue(7) == 7)",
    f"[4, {A}.index].sort()[0] == 3 && math.greatest(1, 2) == 2",
    f"{A}.exists(key, key == 'index') && !device.allowMultipleAllocations",
]
FALSE = [
    f"{A}.index == '3'",
    f"has({A}.absent)",
    "has(device.attributes['dra.net'].rdma) || has(device.capacity['dra.net'].vfs)",
    "'dra.net' in device.attributes && device.attributes['dra.net'].rdma",
    "device.driver == 'dra.net' && device.attributes['dra.net'].rdma",
]
ERRORS = {
    f"{A}.absent == 1": "no such key 'absent'",
    "device.attributes['dra.net'].rdma": "no such key 'rdma'",
    f"{A}.index": "its result is not true or false",
    f"1 / ({A}.index - 3) == 1": "divide by zero",
    "quantity('lots').sign() == 1": "'lots' is not a Kubernetes quantity",
    f"{MEMORY}.isLessThan(semver('1.0.0'))": "a quantity is compared with a version",
}


async def select(*expressions, devices=(H100,), evaluator=None):
    properties = frozenset(each.properties for each in devices)
    wanted = {cel_process.CLASSES: [(each,) for each in expressions]}
    found = await (evaluator or Evaluator()).select(wanted, properties)
    return {each: found[each,] for each in expressions}


async def test_selectors_mean_what_they_mean_in_kubernetes():
    found = await select(*TRUE, *FALSE, *ERRORS)

    assert {e: s.failure for e, s in found.items() if s.failure} == {}
    errors = {e: s.errors[H100.properties] for e, s in found.items() if s.errors}
    assert {e: text for e, text in errors.items() if ERRORS.get(e, "?") not in text} == {}
    assert errors.keys() == ERRORS.keys()
    assert [each for each, selection in found.items() if selection.matches] == TRUE


async def test_any_text_gets_an_answer_of_one_short_line():
    words = [
        A,
        MEMORY,
        ".",
        "index",
        "==",
        "&&",
        "(",
        ")",
        "1",
        "'é\\n'",
        "\n",
        "\0",
        "true",
        "[",
        "]",
    ]
    words += ["quantity('1e999999')", "semver(", ".major()", ".sign()", "b'x'", "?", ":", "x" * 300]
    rng = random.Random(0)
    texts = {"".join(rng.choices(words, k=rng.randint(0, 4))) for _ in range(300)}

    found = (await select(*texts)).values()

    messages = [each for s in found for each in (s.failure, *s.errors.values()) if each]
    assert len(messages) > len(texts) / 2
    assert [m for m in messages if len(m) > 200 or "\n" in m or "crashes" in m] == []


def doubled(seed, times, body):
    for at in range(times, 0, -1):
        body = f"cel.bind(v{at}, v{at - 1} + v{at - 1}, {body})"
    return f"cel.bind(v0, {seed}, {body})"


@pytest.mark.slow
async def test_a_selector_that_cannot_be_evaluated_says_why_and_harms_no_other():
    text = repr("ab" * 1000)
    causes = {
        "device.driver ==": "Syntax error",
        "url('a').getHost() == ''": "undeclared reference to 'url'",
        doubled(text, 12, f"{[0] * 2000}.all(n, !v12.matches('[ab]*c'))"): "seconds of CPU time",
        doubled(text, 20, "v20.size() == 0"): "more than 256 MiB of memory",
    }
    ticks = 0

    selecting = asyncio.create_task(select(TRUE[0], *causes, TRUE[1]))
    while not (await asyncio.wait([selecting], timeout=0.01))[0]:
        ticks += 1

    found = selecting.result()
    assert {e[:30]: found[e].failure for e, c in causes.items() if c not in found[e].failure} == {}
    assert found[TRUE[0]].matches == found[TRUE[1]].matches == {H100.properties}
    assert ticks > 1  # the loop ran meanwhile


async def test_only_what_is_new_needs_the_process_and_its_failure_blames_no_selector(monkeypatch):
    evaluator, wanted = Evaluator(), f"{A}.index > 0"
    others = dra.resource_slice("n2", [dra.device(f"gpu-{n}", index=n) for n in range(2)]).devices
    first = await select(wanted, evaluator=evaluator)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/bin/false")
        assert await select(wanted, evaluator=evaluator) == first
        with pytest.raises(EvaluatorError):
            await select(wanted, devices=(H100, *others), evaluator=evaluator)

    found = await select(wanted, devices=(H100, *others), evaluator=evaluator)
    assert found[wanted].matches == {H100.properties, others[1].properties}


def claims_with(selectors, namespace="ns"):
    return [
        dra.claim(dra.wanting(1, each), name=f"{namespace}{at}", namespace=namespace)
        for at, each in enumerate(selectors)
    ]


async def test_a_namespaces_cheap_selectors_are_all_evaluated_in_one_round():
    claims = claims_with(f"{n} > 0" for n in range(20))

    cache = await dra.filled([dra.resource_slice("n1", [LISTED])], [], claims)

    assert len(cache.snapshot().selections) == 20


@pytest.mark.slow
async def test_a_namespaces_costly_selectors_hold_up_no_new_node_and_no_other_namespace():
    slow = doubled(repr("ab" * 1000), 12, f"{[0] * 2000}.all(n, !v12.matches('[ab]*c'))")
    costly = [f"{A}.index == 3 || {n} < 0 || {slow}" for n in range(3)]
    claims = [*claims_with([*costly, "true"]), *claims_with(["true"], "other")]
    cache = await dra.filled([dra.resource_slice("n1", [LISTED])], [dra.device_class()], claims)
    assert all(cache.snapshot().selections[each,].matches for each in costly)

    cache.watched_slices.set("uid", dra.resource_slice("n2", [dra.device("gpu-0", index=0)]))
    await cache.evaluate()

    found = cache.snapshot()
    assert found.of_class("n2", dra.GPU)
    assert len(found.selections["true",].matches) == 2
    assert [(each,) in found.selections for each in costly] == [True, False, False]
    await cache.evaluate()
    assert "CPU time" in cache.snapshot().selections[costly[1],].failure


async def test_a_slice_shows_only_once_its_devices_are_in_their_classes():
    cache = await dra.filled([], [dra.device_class()])
    seen = []
    cache.slices.subscribe(lambda *_: seen.append(cache.snapshot().on("n1")))

    cache.watched_slices.set("uid", dra.resource_slice("n1", [LISTED]))
    assert not cache.slices.all
    await cache.evaluate()

    assert seen == [{dra.GPU: [H100]}]


async def test_while_the_process_cannot_start_the_devices_are_unknown_and_not_absent(monkeypatch):
    cache = await dra.filled([], [dra.device_class()])
    cache.watched_slices.set("uid", dra.resource_slice("n1", [LISTED]))
    monkeypatch.setattr(cache, "informers", Mock(run=AsyncMock(), synced=AsyncMock(), error=None))
    monkeypatch.setattr(device_cache, "_RETRY_SECONDS", 0.01)
    changed = asyncio.Event()

    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/absent")
        running = asyncio.create_task(cache.run())
        await cache.synced()
    assert "the process that evaluates CEL has failed" in cache.snapshot().error

    cache.error_listeners.append(changed.set)
    async with asyncio.timeout(30):
        await changed.wait()
    running.cancel()
    assert (cache.snapshot().error, cache.snapshot().on("n1")) == (None, {dra.GPU: [H100]})
