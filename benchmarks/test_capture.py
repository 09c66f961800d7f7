import itertools
import time

import pytest
import torch

from contests import llama
from real_captures import Survey
from workloads import CAPTURES, FORMATS, chain, on_short_stack, seconds

DEPTHS = [10, 50, 200, 500]
ROUNDS = 61


def calls_for(name, depth, formatting):
    """Enough for a millisecond or two."""
    slow = name == "stdlib" or (formatting and name != "fastframes")
    return max(2, (500 if slow else 100_000 if name == "fastframes" else 20_000) // depth)


def repeated(capture, depth, calls):
    """Each result is dropped at once, so every call builds and frees one."""

    def leaf():
        start = time.perf_counter()
        for _ in itertools.repeat(None, calls):
            capture()
        return (time.perf_counter() - start) / calls

    return chain(depth)(leaf)


def repeated_with_skip(capture, depth, calls):
    def leaf():
        start = time.perf_counter()
        for _ in itertools.repeat(None, calls):
            capture(skip=1)
        return (time.perf_counter() - start) / calls

    return chain(depth)(leaf)


def freshly_built(capture, depth, calls):
    """The whole time to descend and to capture, so that each capture meets new frames."""
    descend, start = chain(depth + 1), time.perf_counter()
    for _ in itertools.repeat(None, calls):
        descend(capture)
    return (time.perf_counter() - start) / calls


def never_seen(capture, depth, calls):
    """Every frame of the chain runs a code object that was made just now."""
    total = 0
    for _ in range(calls):
        total += chain(depth - 2, new_code=True)(lambda: seconds(capture))
    return total / calls


def contest(measure, functions, depth, calls):
    return {
        name: lambda name=name: on_short_stack(measure, functions[name], depth, calls(name))
        for name in functions
    }


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("measure", [repeated, freshly_built])
def test_capture(race, measure, depth):
    captures = CAPTURES | ({"the calls alone": tuple} if measure is freshly_built else {})
    race(contest(measure, captures, depth, lambda name: calls_for(name, depth, False)), ROUNDS)


@pytest.mark.parametrize("name", ["compile", "export"])
def test_where_torch_captures(race, name):
    model, inputs = llama()

    def work():
        if name == "export":
            return torch.export.export(model, (), inputs)
        torch.compiler.reset()
        return torch.compile(model, backend="aot_eager", dynamic=True)(**inputs)

    on_short_stack(work)
    survey = on_short_stack(Survey, work)
    print(f"\n{name}: {survey}")

    def cost(who):
        return lambda: on_short_stack(survey.seconds_for_each, CAPTURES[who], work)

    race({who: cost(who) for who in ("fastframes", "torch", "jaxlib")}, 3)


def test_capture_with_skip(race):
    def cost(name):
        return on_short_stack(repeated_with_skip, CAPTURES[name], 50, calls_for(name, 50, False))

    race({name: lambda name=name: cost(name) for name in ("fastframes", "torch")}, 4 * ROUNDS)


@pytest.mark.parametrize("depth", DEPTHS)
def test_format(race, depth):
    # The formatting lambda is one frame more.
    race(contest(repeated, FORMATS, depth - 1, lambda name: calls_for(name, depth, True)), ROUNDS)


@pytest.mark.parametrize("depth", DEPTHS[1:])
def test_format_never_seen(race, depth):
    race(contest(never_seen, FORMATS, depth - 1, lambda name: 5), ROUNDS)


@pytest.mark.parametrize("name", ["fastframes", "jaxlib"])
def test_growth(race, name):
    """The depths take turns, since times from two races cannot be compared."""

    def cost(depth):
        return on_short_stack(repeated, CAPTURES[name], depth, calls_for(name, depth, False))

    race({f"depth {depth}": lambda depth=depth: cost(depth) for depth in (50, 250, 500)}, ROUNDS)
