import collections
import gc
import os
import textwrap

import pytest
from hypothesis import HealthCheck, settings

from support import ROOT, python

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path):
    """Runs the command in a scratch folder, after writing the given scripts there."""

    def run(*args, env=None, **scripts):
        for name, code in scripts.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(code).lstrip())
        return python("-m", "fastframes", *args, cwd=tmp_path, env=env)

    return run


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """One run of the example: its result, and the folder with r.json and r.html."""
    folder = tmp_path_factory.mktemp("example")
    outputs = ("--json", folder / "r.json", "--html", folder / "r.html")
    result = python("-m", "fastframes", "run", *outputs, "examples/slow_compile.py", cwd=ROOT)
    assert result.returncode == 0, result.stderr
    return result, folder


def pytest_configure(config):
    if config.getoption("dist", None) == "load":  # It leaves one worker idle for minutes.
        config.option.dist = "worksteal"
    os.environ["COLUMNS"] = "200"  # So that no temporary folder's length decides where a row wraps.
    # Most of the suite's time would go to spinning threads, worker processes, and the C++ compiler.
    os.environ.update(
        OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="1", TORCHINDUCTOR_VEC_ISA_OK="0"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = collections.defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("slow_but_for"):
            cases[item.nodeid.partition("[")[0], marker.args[0]].append(item)
    for (_, count), own in cases.items():
        kept = {own[n * len(own) // count] for n in range(count)}
        for item in own:
            if item not in kept and not item.get_closest_marker("on_triton"):
                item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Or each collection would go through all of torch and transformers.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("it needs a CUDA device")
