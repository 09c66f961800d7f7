"""A pytest plugin that keeps the tests of hooks honest.

A fault in a hook fails the test in which it happens. With `--hooks-off` no hook patches anything,
in child processes either, and each test under `with_torch` must then fail unless it is marked.
"""

import os
import sys

import pytest

PATCH_NOTHING = """
from fastframes._on_import import ImportWatcher

def patch_nothing(patching):
    patching.apply_only = lambda patches: None

ImportWatcher(patch_nothing).wait_for(["fastframes.torch._hooks.patching"])
"""


def pytest_addoption(parser):
    parser.addoption("--hooks-off", action="store_true", help="check that tests need their hooks")


def pytest_configure(config):
    config.addinivalue_line("markers", "has_faults: the test makes a hook go wrong on purpose")
    config.addinivalue_line("markers", "holds_without_hooks: the test is of what hooks leave alone")
    config.addinivalue_line("markers", "on_triton: the test runs with `-p interpreted_triton` too")
    if config.getoption("--hooks-off"):
        from fastframes.torch._hooks import patching
        from fastframes.torch._profiling.flush import Flush
        from fastframes.torch._watching.watcher import Watcher

        patching.apply_only = lambda patches: None
        # These two watch torch through its own means, which need no patch.
        Watcher.run_operator = lambda self, function, args, kwargs: function(*args, **kwargs)
        Flush.tasks = Flush.take_out_waits = Flush.close_steps = lambda *args: []
        folder = config.cache.mkdir(f"hooks-off-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}")
        (folder / "sitecustomize.py").write_text(PATCH_NOTHING)
        paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--hooks-off"):
        items[:] = [
            item
            for item in items
            if "with_torch" in item.path.parts
            and not item.get_closest_marker("holds_without_hooks")
        ]
        for item in items:
            item.add_marker(pytest.mark.xfail(strict=True, reason="it must fail with hooks off"))


def _faults():
    """The tests of the core run without torch, so look without importing."""
    return getattr(sys.modules.get("fastframes.torch._faults"), "history", [])


def _fail_on_faults(item):
    known = len(_faults())
    try:
        return (yield)
    finally:
        if (new := _faults()[known:]) and not item.get_closest_marker("has_faults"):
            pytest.fail("\n".join(new), pytrace=False)


pytest_runtest_setup = pytest.hookimpl(wrapper=True)(_fail_on_faults)
pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup
