"""The `fastframes` marker and `--fastframes`. Where neither is used, this does nothing."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .torch import Recording

_running: dict[pytest.Item, tuple[Recording, dict[str, Any]]] = {}


class _OverLimit(pytest.fail.Exception, AssertionError):  # type: ignore[name-defined,misc]
    """Pytest shows it without a traceback, and `xfail(raises=AssertionError)` takes it."""

    __module__, __qualname__ = "builtins", "Failed"  # As the short summary spells pytest's own.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("fastframes").addoption(
        "--fastframes", action="store_true", help="turn on fastframes' hooks for the whole run"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "fastframes(graph_breaks=None, recompiles=None, specializations=None, eager=None): "
        "compile afresh, and fail if there are more of any than given",
    )
    if config.getoption("--fastframes"):
        from ._on_import import once_imported

        until_the_end = contextlib.ExitStack()
        config.add_cleanup(until_the_end.close)

        def enable() -> None:
            # Not from the package, which may be the one that is importing torch.
            from .torch._hooks.registry import enabled

            until_the_end.enter_context(enabled())

        # Not before: a conftest.py may set the environment variables that torch reads on import.
        until_the_end.callback(once_imported("torch", enable).wait_for, ())


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> None:
    """A test's own fixtures count. A shared one would count only for the test that came first."""
    if request.scope == "function":
        _start(request.node)


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    _start(item)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """This runs only if the test itself has not raised."""
    if item not in _running:
        return
    recording, limits = _running[item]
    try:
        recording.check(**limits)
    except AssertionError as error:
        raise _OverLimit(str(error), pytrace=False) from None  # type: ignore[call-arg]


def _start(item: pytest.Item) -> None:
    if item in _running or not item.get_closest_marker("fastframes"):
        return
    import torch

    from .torch import record

    limits = _limits_of(item)
    torch.compiler.reset()  # Or code that an earlier test compiled would pass unseen.
    until_teardown = contextlib.ExitStack()
    item.addfinalizer(until_teardown.close)
    _running[item] = until_teardown.enter_context(record()), limits
    until_teardown.callback(_running.pop, item)


def _limits_of(item: pytest.Item) -> dict[str, Any]:
    """Markers add up, and the later overrides: module, base class, class, function, parameter."""
    from .report._gate import LIMITED_KINDS, checked_limits

    limits: dict[str, Any] = {}
    for marker in (marker for node in item.listchain() for marker in node.own_markers):
        if marker.name == "fastframes":
            limits |= dict(zip(LIMITED_KINDS, marker.args, strict=False)) | dict(marker.kwargs)
    try:
        checked_limits(limits)
    except (TypeError, ValueError) as error:
        problem = f"the fastframes marker is wrong: {error}"
        raise pytest.fail.Exception(problem, pytrace=False) from None
    return limits
