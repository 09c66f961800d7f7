import shutil
import tempfile
from pathlib import Path

import pytest
import torch

import architectures
import callgrind
import contests
import fastframes.torch as fft
from workloads import Tower, long_function, on_short_stack, seconds


def hooked(function):
    def run():
        with fft.enabled():
            return function()

    return run


def name_of(value):
    return "-".join(map(str, value)) if isinstance(value, tuple) else ""


ROUNDS = {
    ("fx_blocks", 1500): 81,
    ("fx_blocks", 30_000): 5,
    ("fx_long_function", 1000): 201,
    ("fx_long_function", 10_000): 9,
    ("export_llama",): 41,
    ("compile_llama",): 21,
    ("anomaly_step",): 61,
    ("finding_nans",): 61,
    ("symbols",): 121,
    ("guard_locations",): 121,
    ("load_module", 1000): 31,
    ("load_module", 10_000): 7,
    ("build_then_wire", 2000): 51,
    ("build_then_wire", 20_000): 5,
    ("export_checks", 200): 5,
    ("export_checks", 2000): 1,
}
COUNTED = [
    ("fx_blocks", 1500),
    ("fx_long_function", 1000),
    ("export_llama",),
    ("compile_llama",),
    ("captures", 100_000),
    ("anomaly_step",),
    ("outside_profiled_steps",),
    ("symbols",),
    ("guard_locations",),
    ("build_then_wire", 2000),
]


@pytest.mark.parametrize("contest", ROUNDS, ids=name_of)
def test_time(race, contest):
    def turn(context, prepare):
        with context():
            if contest[0].startswith("fx"):  # Switching hooks has just emptied the caches.
                fft.Tracer().trace(Tower(6))
            return seconds(prepare())

    contestants = getattr(contests, contest[0])(*contest[1:])
    turns = {name: lambda how=how: on_short_stack(turn, *how) for name, how in contestants.items()}
    race(turns, ROUNDS[contest])


@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
@pytest.mark.parametrize("contest", COUNTED, ids=name_of)
def test_instructions(race, contest):
    counts = callgrind.instructions(*contest)
    race({name: lambda name=name: counts[name] for name in counts}, rounds=1, unit="instructions")


@pytest.mark.parametrize("kind", ["graph_module", "eager", "inductor"])
def test_successful_call(race, kind):
    """One operator on two numbers, so that the call's own overhead is most of the time."""
    x = torch.ones(2)

    def build():
        function = eval("lambda x: x + 1")
        built = (
            fft.symbolic_trace(function)
            if kind == "graph_module"
            else torch.compile(function, backend=kind)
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
