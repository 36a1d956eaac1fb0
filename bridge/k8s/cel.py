"""The process that evaluates DRA's CEL selectors. Only `cel_process` starts it.

It reads one batch as JSON, and prints a line for each list of selectors. The kernel ends it if a
list takes too much CPU time, and denies it memory past a limit. The line is `null` for a list that
was evaluated earlier in the batch, or whose namespace has had its turn.
"""

import functools
import json
import operator
import re
import resource
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_optional, ext_strings

from bridge.model.quantity import parse_quantity
from bridge.model.text import quoted, shortened

_MAX_ERROR = 200
_NUMBER = r"0|[1-9][0-9]*"
_SEMVER = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?"
)
_MISSING_KEY = re.compile(r'Key not found in map : "?([^"\s]+)')
_DECORATION = re.compile(r"^([A-Z_]+: |<input>:\d+:\d+: )+| \(in container ''\)| \[[A-Z_]+\]$")

# The library has no opaque types. A quantity or a version is therefore bytes, which no attribute
# can be, in one spelling for each value so that `==` works.
_QUANTITY, _VERSION = b"quantity ", b"semver "


def _of_amount(amount: Fraction) -> bytes:
    return _QUANTITY + str(amount).encode()


@functools.lru_cache
def _quantity(text: str) -> bytes:
    return _of_amount(parse_quantity(text))


_fraction = functools.lru_cache(Fraction)  # parsing is most of the cost of a comparison


def _amount(value: bytes | int) -> Fraction:
    return _fraction(value if isinstance(value, int) else value.removeprefix(_QUANTITY).decode())


def _integer(value: bytes) -> int:
    if (amount := _amount(value)).denominator != 1 or not -(2**63) <= amount < 2**63:
        raise ValueError("the quantity is not an integer")
    return int(amount)


def _semver(text: str) -> bytes:
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{quoted(text)} is not a semantic version")
    return _VERSION + text.partition("+")[0].encode()


def _precedence(version: bytes) -> tuple[Any, ...]:
    release, _, label = version.removeprefix(_VERSION).decode().partition("-")
    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in label.split(".")]
    return *map(int, release.split(".")), not label, parts


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _precedence if left.startswith(_VERSION) else _amount
    if left.split()[0] != right.split()[0]:
        raise ValueError("a quantity is compared with a version")
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _accepts(function: Callable[[Any], object]) -> Callable[[Any], bool]:
    def test(value: object) -> bool:
        try:
            function(value)
        except ValueError:
            return False
        return True

    return test


def _kubernetes_functions() -> Iterator[cel.FunctionDecl]:
    """Kubernetes' libraries for quantities and semantic versions."""
    value, text, number, truth = cel.Type.BYTES, cel.Type.STRING, cel.Type.INT, cel.Type.BOOL

    def declare(
        name: str, result: cel.Type, function: Callable[..., Any], *signatures: Sequence[cel.Type]
    ) -> cel.FunctionDecl:
        overloads = [
            cel.Overload(f"{name}_{at}", result, each, is_member=each[0] == value, impl=function)
            for at, each in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    def arithmetic(name: str, apply: Callable[[Fraction, Fraction], Fraction]) -> cel.FunctionDecl:
        def function(left: bytes, right: bytes | int) -> bytes:
            return _of_amount(apply(_amount(left), _amount(right)))

        return declare(name, value, function, [value, value], [value, number])

    yield declare("quantity", value, _quantity, [text])
    yield declare("isQuantity", truth, _accepts(_quantity), [text])
    yield declare("semver", value, _semver, [text])
    yield declare("isSemver", truth, _accepts(_semver), [text])
    yield declare("compareTo", number, _compare, [value, value])
    yield declare("isGreaterThan", truth, lambda a, b: _compare(a, b) > 0, [value, value])
    yield declare("isLessThan", truth, lambda a, b: _compare(a, b) < 0, [value, value])
    yield declare("isInteger", truth, _accepts(_integer), [value])
    yield declare("asInteger", number, _integer, [value])
    yield declare("asApproximateFloat", cel.Type.DOUBLE, lambda a: float(_amount(a)), [value])
    yield declare("sign", number, lambda a: _compare(a, _quantity("0")), [value])
    yield arithmetic("add", operator.add)
    yield arithmetic("sub", operator.sub)
    yield declare("major", number, lambda a: _precedence(a)[0], [value])
    yield declare("minor", number, lambda a: _precedence(a)[1], [value])
    yield declare("patch", number, lambda a: _precedence(a)[2], [value])


def _variable(properties: str) -> dict[str, Any]:
    """The value of `device`, from a Device's `properties`."""
    device: dict[str, Any] = json.loads(properties)

    def by_domain(items: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, item in items.items():
            domain, _, name = key.rpartition("/")
            found.setdefault(domain or device["driver"], {})[name] = convert(item)
        return found

    def attribute(typed: dict[str, Any]) -> object:
        kind, item = next(iter(typed.items()), ("", None))
        return _VERSION + str(item).partition("+")[0].encode() if kind == "version" else item

    device["attributes"] = by_domain(device["attributes"], attribute)
    device["capacity"] = by_domain(device["capacity"], _quantity)
    return device


def _evaluate(program: cel.Expression, device: dict[str, Any]) -> bool | str:
    """In Kubernetes a domain that a device lacks is an empty map, yet is not `in` its domains."""
    result = program.eval(data={"device": device})
    if result.type() == cel.Type.BOOL:
        return bool(result.value())
    if result.type() != cel.Type.ERROR:
        return "its result is not true or false"
    if not (missing := _MISSING_KEY.search(error := str(result.value()))):
        return _plain(error)
    key, maps = missing[1], ("attributes", "capacity")
    if all(key in device[each] for each in maps) or len(device["attributes"]) > 64:
        return f"no such key {quoted(key)}"
    return _evaluate(program, device | {each: {key: {}} | device[each] for each in maps})


def _plain(error: str) -> str:
    """The library's message, without its status code and its quotation of the source."""
    return shortened(_DECORATION.sub("", error.split("\n")[0]), _MAX_ERROR)


def _results(env: cel.Env, selectors: Sequence[str], devices: Sequence[Any]) -> object:
    """For each device true, false or an error. Just an error if a selector does not compile."""
    try:
        programs = [env.compile(each) for each in selectors]
        results = ((_evaluate(each, device) for each in programs) for device in devices)
        return [next((each for each in row if each is not True), True) for row in results]
    except RuntimeError as error:
        return _plain(str(error))


def main() -> None:
    batch = json.load(sys.stdin)
    env = cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        functions=[*_kubernetes_functions()],
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )
    devices = [*map(_variable, batch["devices"])]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (batch["bytes"], batch["bytes"]))
    spent, done = defaultdict[str, float](float), set[tuple[str, ...]]()
    sys.stdout.write("null\n")  # from here on, a crash is the selectors' doing
    for selectors, namespace, indexes, seconds in batch["tasks"]:
        sys.stdout.flush()
        started, results = time.process_time(), None
        if not ((*selectors,) in done or (namespace and spent[namespace] > batch["turn"])):
            signal.setitimer(signal.ITIMER_PROF, seconds)  # no handler, so it stops native code too
            results = _results(env, selectors, [devices[at] for at in batch["indexes"][indexes]])
            signal.setitimer(signal.ITIMER_PROF, 0)
            done.add((*selectors,))
        spent[namespace] += time.process_time() - started
        sys.stdout.write(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
