import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from torch.fx import config

import architectures
import fastframes.torch as fft
from workloads import Tower, long_function, seconds


def hooked(function):
    def run():
        with fft.enabled():
            return function()

    return run


def trace(make_root, tracer_class=torch.fx.Tracer, *, record=False):
    tracer = tracer_class()
    tracer.record_stack_traces = record
    return seconds(tracer.trace, make_root())


def tracers(make_root):
    return {
        "no stacks": lambda: trace(make_root),
        "torch": lambda: trace(make_root, record=True),
        "fastframes": hooked(lambda: trace(make_root, record=True)),
        "mixin and hooks": hooked(lambda: trace(make_root, fft.Tracer)),
        "mixin alone": lambda: trace(make_root, fft.Tracer),
    }


@pytest.mark.parametrize(("nodes", "rounds"), [(1500, 121), (30_000, 15)], ids=["1500", "30000"])
def test_fx_trace(race, nodes, rounds):
    model = Tower(nodes)
    race(tracers(lambda: model), rounds)


@pytest.mark.parametrize(("lines", "rounds"), [(1000, 51), (10_000, 21)], ids=["1000", "10000"])
def test_fx_trace_long_function(race, lines, rounds):
    race(tracers(lambda: long_function(lines)), rounds)


@contextlib.contextmanager
def no_stacks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config, "do_not_emit_stack_traces", True)
        yield


def test_export_llama(race):
    model, inputs = architectures.build("llama")

    def export():
        return seconds(torch.export.export, model, (), inputs)

    race({"no stacks": no_stacks()(export), "torch": export, "fastframes": hooked(export)}, 41)


def test_compile_llama(race):
    model, inputs = architectures.build("llama")

    def compile_():
        torch.compiler.reset()
        return seconds(torch.compile(model, backend="eager"), **inputs)

    race({"torch": compile_, "fastframes": hooked(compile_)}, 31)


@pytest.mark.parametrize("kind", ["graph_module", "compiled"])
def test_successful_call(race, kind):
    """One operator on two numbers, so that the call's own overhead is most of the time."""
    x = torch.ones(2)

    def build():
        function = eval("lambda x: x + 1")
        built = (
            torch.compile(function, backend="eager")
            if kind == "compiled"
            else fft.symbolic_trace(function)
        )
        built(x)
        return built

    def call(function):
        for _ in range(100):  # Switching hooks empties the interpreter's method caches.
            function(x)
        return seconds(lambda: [function(x) for _ in range(300)]) / 300

    plain, ours = build(), hooked(build)()
    race({"torch": lambda: call(plain), "fastframes": hooked(lambda: call(ours))}, 301)


@pytest.mark.parametrize("name", architectures.CONFIGS)
def test_nodes_at_their_line(race, name):
    def right():
        return sum(
            walked == recorded for walked, recorded in architectures.export_with_walk(name)[1]
        )

    def total():
        return len(architectures.export_with_walk(name)[1])

    race({"all": total, "torch": right, "fastframes": hooked(right)}, rounds=1, unit="nodes")


@pytest.mark.parametrize("nodes", [3000, 30_000])
def test_page_opens(race, nodes):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium on PATH")
    with fft.record() as recording:
        torch.fx.Tracer().trace(long_function(nodes))
    with tempfile.TemporaryDirectory() as folder, sync_api.sync_playwright() as playwright:
        path = Path(folder, "page.html")
        recording.save_html(path)
        page = playwright.chromium.launch(executable_path=chromium).new_page()

        def open_page():
            page.goto(path.as_uri())
            page.wait_for_selector("#findings .row")

        race({"fastframes": lambda: seconds(open_page)}, 5)
