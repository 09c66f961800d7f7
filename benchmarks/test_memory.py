import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor

import pytest

import memory
from workloads import CAPTURES, Tower, long_function, on_short_stack

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")


@pytest.fixture
def measure(monkeypatch):
    """Calls a function in a new process, in which Python takes all its memory from malloc."""
    monkeypatch.setenv("PYTHONMALLOC", "malloc")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(on_short_stack, *call).result()


@pytest.mark.parametrize(
    ("depth", "count", "distinct"),
    [(50, 100_000, 100), (500, 100_000, 100), *((depth, 2000, 2000) for depth in (10, 50, 200))],
)
def test_held(race, measure, depth, count, distinct):
    def cost(name):
        # The others share nothing between captures, so fewer give the same figure.
        enough = count if name == "fastframes" else min(count, 2000)
        return measure(memory.held, name, depth, enough, distinct)

    race({name: lambda name=name: cost(name) for name in CAPTURES}, rounds=1, unit="B")


@pytest.mark.parametrize(
    ("make_root", "nodes"),
    [(Tower, 1500), (Tower, 30_000), (long_function, 1000), (long_function, 10_000)],
)
def test_traced(race, measure, make_root, nodes):
    def cost(name):
        return measure(memory.traced, name, make_root, nodes)

    names = ("no stacks", "torch", "fastframes")
    race({name: lambda name=name: cost(name) for name in names}, rounds=1, unit="B")


def test_short_lived_code(race, measure):
    early, late = (measure(memory.after_churn, count) for count in (100_000, 900_000))
    race({"100,000 captures": lambda: early, "a million": lambda: late}, rounds=1, unit="B")
