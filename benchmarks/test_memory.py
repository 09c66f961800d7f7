"""Resident memory, in a new process each time: `tracemalloc` cannot see what C++ allocates."""

import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

import fastframes
from workloads import CAPTURES, chain, from_file, on_short_stack

STATM = Path("/proc/self/statm")
pytestmark = pytest.mark.skipif(not STATM.exists(), reason="reads Linux's /proc")


def resident_bytes():
    gc.collect()
    return int(STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def held(name, depth, count, distinct):
    """Bytes for each capture, the list's own slot included."""
    source = "".join(f"def leaf{n}():\n    return capture()\n" for n in range(distinct))
    namespace = from_file("leaves", source)
    namespace["capture"] = CAPTURES[name]
    leaves = [namespace[f"leaf{n}"] for n in range(distinct)]
    descend = chain(depth)
    descend(leaves[0])
    before = resident_bytes()
    captures = [None] * count
    for index in range(count):
        captures[index] = descend(leaves[index % distinct])
    return (resident_bytes() - before) / count


def after_churn(count):
    """Resident bytes after capturing and formatting `count` short-lived code objects."""
    code = compile("extract()", __file__, "eval")
    for number in range(count):
        eval(code.replace(co_firstlineno=number % 50 + 1), vars(fastframes)).filter().format()
    return resident_bytes()


def growth():
    return after_churn(100_000), after_churn(900_000)


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(on_short_stack, function, *args).result()


@pytest.mark.parametrize(
    ("depth", "count", "distinct"),
    [(50, 100_000, 100), (500, 100_000, 100), *((depth, 5000, 5000) for depth in (10, 50, 200))],
)
def test_held(race, depth, count, distinct):
    def cost(name):
        # The standard library would need gigabytes.
        few = name == "stdlib" or (depth > 200 and name != "fastframes")
        return in_new_process(held, name, depth, min(count, 5000) if few else count, distinct)

    race({name: lambda name=name: cost(name) for name in CAPTURES}, rounds=1, unit="B")


def test_short_lived_code(race):
    early, late = in_new_process(growth)
    race({"100,000 captures": lambda: early, "a million": lambda: late}, rounds=1, unit="B")
