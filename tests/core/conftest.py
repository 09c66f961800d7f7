import pytest

from fastframes import _core


@pytest.fixture(autouse=True, params=["interpreter", "public"])
def walker(request, monkeypatch):
    """Every core test runs on both walkers, and so do the interpreters that it starts."""
    if request.param == "interpreter" and not _core.HAS_INTERPRETER_WALKER:
        pytest.skip("this build has only the public walker")
    previous = _core.walker()
    _core.use_walker(request.param)
    monkeypatch.setenv("FASTFRAMES_WALKER", request.param)
    yield request.param
    _core.use_walker(previous)
