"""The `fastframes` marker and `--fastframes`. Where neither is used, this does nothing."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from ._findings.kinds import KINDS, limited_kinds
from ._on_import import once_imported

if TYPE_CHECKING:
    from .torch import Recording

_running: dict[pytest.Item, tuple[Recording, dict[str, Any]]] = {}
_wider_fixtures: dict[pytest.FixtureDef[Any], Recording] = {}  # What each compiled in its setup.
_USED_BY_MARKED = pytest.StashKey[set[str]]()
# An attribute that we set on a test's report, which also brings it back from an xdist worker.
_COMPILED_NOTHING = "fastframes_compiled_nothing"
_SEARCHED = {kind.limit for kind in KINDS.values() if kind.mode}  # Only in the test itself.


class _OverLimit(pytest.fail.Exception, AssertionError):  # type: ignore[name-defined,misc]
    """A failure that pytest shows without a traceback, and `xfail(raises=AssertionError)` takes."""

    __module__, __qualname__ = "builtins", "Failed"  # As the short summary spells pytest's own.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("fastframes").addoption(
        "--fastframes", action="store_true", help="turn on fastframes' hooks for the whole run"
    )


def pytest_configure(config: pytest.Config) -> None:
    limits = ", ".join(f"{name}=None" for name in (*limited_kinds(), "min_compiles"))
    config.addinivalue_line(
        "markers", f"fastframes({limits}): compile afresh, and fail if a count is past its limit"
    )
    if config.getoption("--fastframes"):
        until_the_end = contextlib.ExitStack()
        config.add_cleanup(until_the_end.close)

        def enable() -> None:
            # `fastframes.torch` itself may be what is importing torch, and has no names yet.
            from .torch._features import enabled

            until_the_end.enter_context(enabled())

        # We do not import torch, since a conftest.py may yet set the variables that it reads.
        until_the_end.callback(once_imported("torch", enable).wait_for, ())


def pytest_collection_finish(session: pytest.Session) -> None:
    marked = (item for item in session.items if item.get_closest_marker("fastframes"))
    session.stash[_USED_BY_MARKED] = {name for item in marked for name in _fixtures_of(item)}


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, None]:
    """Starts recording before a test's own fixtures.

    A fixture of wider scope gets a recording of its own, which counts for each marked test that
    uses it, and not just for the first.
    """
    with contextlib.ExitStack() as during_setup:
        if request.scope == "function":
            _start(request.node)
        elif not _running and fixturedef.argname in request.session.stash.get(_USED_BY_MARKED, ()):
            _record_fixture(fixturedef, during_setup)
            request.addfinalizer(lambda: _wider_fixtures.pop(fixturedef, None))
        yield


def _record_fixture(fixture: pytest.FixtureDef[Any], during_setup: contextlib.ExitStack) -> None:
    def start() -> None:
        from .torch._features import record

        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset()
        _wider_fixtures[fixture] = during_setup.enter_context(record())

    # We do not import torch, since this very fixture may set the variables that it reads.
    during_setup.callback(once_imported("torch", start).wait_for, ())


def _fixtures_of(item: pytest.Item) -> list[str]:
    return getattr(item, "fixturenames", [])


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    _start(item)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Checks the limits. Pytest gets here only if the test itself has not raised."""
    if item not in _running:
        return
    recording, limits = _running[item]
    for fixture, of_fixture in _wider_fixtures.items():
        if fixture.argname in _fixtures_of(item) and item.nodeid.startswith(fixture.baseid):
            whose = f"In the {fixture.scope}'s fixture {fixture.argname}: "
            _check(of_fixture, limits | {"min_compiles": 0} | dict.fromkeys(_SEARCHED), whose)
    _check(recording, limits)


def _check(recording: Recording, limits: dict[str, Any], whose: str = "") -> None:
    try:
        recording.check(**limits)
    except AssertionError as error:
        raise _OverLimit(f"{whose}{error}", pytrace=False) from None  # type: ignore[call-arg]
    except RuntimeError as error:
        raise pytest.fail.Exception(f"{whose}{error}", pytrace=False) from None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.when == "call" and item in _running:
        recording, limits = _running[item]
        is_gate = not limits or bool(limits.keys() - _SEARCHED)
        has_compiled = any(each.outcome == "compiled" for each in recording.compiles)
        setattr(
            report,
            _COMPILED_NOTHING,
            is_gate and not has_compiled and limits.get("min_compiles") is None,
        )


def pytest_terminal_summary(terminalreporter: Any) -> None:
    passed = terminalreporter.stats.get("passed", [])
    if idle := sorted(each.nodeid for each in passed if getattr(each, _COMPILED_NOTHING, False)):
        terminalreporter.section("fastframes: marked tests that compiled nothing", yellow=True)
        for name in idle:
            terminalreporter.line(name)
        terminalreporter.line("Give the marker min_compiles=1 to fail them, or 0 if that is meant.")


def _start(item: pytest.Item) -> None:
    if item in _running or not item.get_closest_marker("fastframes"):
        return
    import torch

    from .torch import find_lost_gradients, find_nans, record

    limits = _limits_of(item)
    torch.compiler.reset()  # Or code that an earlier test compiled would pass unseen.
    until_teardown = contextlib.ExitStack()
    item.addfinalizer(until_teardown.close)
    _running[item] = until_teardown.enter_context(record()), limits
    until_teardown.callback(_running.pop, item)
    if limits.get("nans") is not None:
        until_teardown.enter_context(find_nans(stop=False))
    if limits.get("lost_gradients") is not None:
        until_teardown.enter_context(find_lost_gradients())


def _limits_of(item: pytest.Item) -> dict[str, Any]:
    """Merges a test's markers. The later overrides: module, base class, class, function, case."""
    from .report._gate import checked_limits

    limits: dict[str, Any] = {}
    markers = (marker for node in item.listchain() for marker in node.own_markers)
    try:
        for marker in (marker for marker in markers if marker.name == "fastframes"):
            if marker.args:
                raise TypeError("it takes each limit by name, as in graph_breaks=0")
            limits |= marker.kwargs
        checked_limits(limits)
    except (TypeError, ValueError) as error:
        problem = f"the fastframes marker is wrong: {error}"
        raise pytest.fail.Exception(problem, pytrace=False) from None
    return limits
