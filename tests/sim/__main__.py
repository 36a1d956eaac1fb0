"""Runs a range of seeds, and lists each that fails: python -m tests.sim 0-9999"""

import argparse
import contextlib
import functools
import gc
import io
import multiprocessing
import os
import signal
import sys
from collections import Counter

import structlog

from tests.sim import cluster_scenarios, scenarios

CPU_SECONDS = 20  # the limit for one seed, which usually takes a hundredth of that


def failure(random_run, seed):
    signal.signal(
        signal.SIGVTALRM, lambda *_: sys.exit("CPU limit exceeded")
    )  # asyncio lets this through
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            random_run(seed)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - one seed must not stop the others
            return seed, f"{type(error).__name__}: {error}".removeprefix("AssertionError: ")
    return seed, None


def seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=seeds, help="FIRST-LAST")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--clusters", action="store_true", help="with two Slurm clusters")
    options = parser.parse_args()
    if sys.flags.hash_randomization:
        parser.error("set PYTHONHASHSEED=0, or a seed will not replay")
    structlog.configure(processors=[], logger_factory=structlog.ReturnLoggerFactory())
    gc.freeze()
    failures, source = Counter(), cluster_scenarios if options.clusters else scenarios
    with multiprocessing.get_context("fork").Pool(options.processes) as pool:
        for seed, message in pool.imap(
            functools.partial(failure, source.random_run), options.seeds
        ):
            if message:
                failures[message] += 1
                print(f"seed {seed}: {message}", flush=True)
            if seed % 100 == 99:
                print(f"done up to seed {seed}", file=sys.stderr)
    for message, count in failures.most_common():
        print(f"{count:6} {message}")
    print(f"{failures.total()} of {len(options.seeds)} seeds failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
