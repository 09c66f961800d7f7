"""Memory that grows from step to step, and what keeps it."""

import collections
import ctypes
import io
import random

import numpy as np
import pytest
import torch
from torch import nn

import fastframes.torch as fft
from fastframes.torch._profiling import references
from profiled_lines import KIB, by_mark, mark_of
from support import notes


def leaks_of(step, steps=12):
    """Each leak's bytes, keeper and the marks of the lines that store it."""
    with fft.profile() as recording:
        for index in range(steps):
            step(index)
            recording.step()
    return [
        (
            each.bytes_per_step,
            each.keeper,
            [mark_of(s[-1].filename, s[-1].lineno) for s in each.stored],
        )
        for each in recording._profile().leaks
    ]


def test_growth_is_exact_and_at_the_line_that_made_it():
    history = []
    with fft.profile() as recording:
        level = torch.ones(KIB)
        for step in range(10):
            made = torch.ones(KIB) + level  # made
            if step % 3 == 0:
                history.append(np.zeros(3 * KIB, np.uint8))  # every third
            history.append({"loss": made})
            recording.step()
    assert by_mark(recording, "growth_bytes") == {"made": 4 * KIB, "every third": KIB}
    assert len(recording.by_line("growth_bytes", steady=True)) == 2
    assert [each.keeper for each in recording._profile().leaks] == [
        "history[-1]['loss']",
        "history[-1]",
    ]
    recording.print_summary(output := io.StringIO())
    assert "Memory grows by 5.00 KiB in each step" in output.getvalue()


class Logger:
    __slots__ = ("by_step",)


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.outputs = []

    def forward(self, x):
        self.outputs.append(x + 1)  # stored


def test_an_attribute_of_a_module():
    model = nn.Sequential(Recorder())
    with fft.profile() as recording:
        for _ in range(6):
            model(torch.ones(KIB))
    (leak,) = recording._profile().leaks
    assert (leak.keeper, leak.stored[0][-1].line[-6:]) == ("model[0].outputs[-1]", "stored")
    assert recording.by_module("growth_bytes") == {"0": 4 * KIB}


def test_a_dictionary_in_a_slot():
    logger = Logger()
    logger.by_step = {}

    def step(index):
        logger.by_step[index] = torch.ones(KIB)[:1]  # stored

    assert leaks_of(step) == [(4 * KIB, "logger.by_step[...]", ["stored"])]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a saved tensor cannot be read")
def test_a_running_total_that_keeps_its_graph():
    weight, total = torch.ones(KIB, requires_grad=True), 0
    with fft.profile() as recording:
        for _ in range(8):
            loss = weight.exp().sum()
            total = total + loss
            recording.step()
    (leak,) = recording._profile().leaks
    assert leak[:3:2] == (4 * KIB, "total.grad_fn")
    assert [each[-1].line for each in leak.stored] == ["total = total + loss"]


def test_one_tensor_that_is_extended():
    seen = torch.ones(0)

    def step(index):
        nonlocal seen
        seen = torch.cat([seen, torch.ones(KIB)])

    assert [leak[:2] for leak in leaks_of(step)] == [(4 * KIB, "seen")]


def test_what_fills_or_varies_or_is_cleared_is_no_leak():
    cache, latest, epoch, sizes = collections.deque(maxlen=20), [None], [], random.Random(0)

    def step(index):
        cache.append(torch.ones(KIB))
        latest[0] = torch.ones(sizes.randrange(1, KIB))
        epoch.append(torch.ones(KIB))
        if index % 10 == 9:
            epoch.clear()

    assert leaks_of(step, 28) == []


def test_a_cache_that_has_the_same_tensors_at_first_is_not_the_keeper():
    recent, state = collections.deque(maxlen=8), {"sizes": [], "all": []}

    def step(index):
        recent.append(made := torch.ones(KIB))
        state["sizes"].append(index)
        state["all"].append(made)  # stored

    assert leaks_of(step, 30) == [(4 * KIB, "state['all'][-1]", ["stored"])]


def test_a_variable_of_a_closure():
    def make_step():
        seen = []
        return lambda index: seen.append(torch.ones(KIB))  # stored

    assert leaks_of(make_step()) == [(4 * KIB, "step<its variable seen>[-1]", ["stored"])]


def test_a_cache_that_was_full_before_the_measured_steps_is_no_leak():
    ring, history = collections.deque(maxlen=20), []
    with fft.profile(range(40, 48)) as recording:
        for _ in range(60):
            ring.append(torch.ones(KIB))
            history.append(torch.ones(1))  # kept
            recording.step()
    assert by_mark(recording, "growth_bytes") == {"kept": 4}


def test_a_peak_after_the_last_step_is_pointed_out():
    with fft.profile() as recording:
        for _ in range(4):
            torch.ones(KIB)
            recording.step()
        [torch.ones(KIB) for _ in range(64)]  # evaluation
    recording.print_summary(output := io.StringIO())
    told = output.getvalue().partition("After the last step it rose to 256 KiB")[2]
    assert told.split("\n")[1].endswith("# evaluation")


def test_the_search_runs_none_of_the_programs_code_and_is_rare(monkeypatch):
    class Trap(list):
        def __getattribute__(self, name):
            assert name == "append", name
            return super().__getattribute__(name)

        __iter__ = __len__ = __bool__ = __getitem__ = __eq__ = __hash__ = None

    class Loud(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *args, **kwargs):
            pytest.fail("it was called")

    searches, ways_to = [], references.ways_to
    monkeypatch.setattr(references, "ways_to", lambda *a: searches.append(1) or ways_to(*a))
    assert (leaks_of(lambda index: None, 40), searches) == ([], [])
    kept, weight = Trap(), torch.ones(KIB, requires_grad=True)

    def step(index):
        kept.append(torch.Tensor._make_subclass(Loud, torch.ones(KIB)))

    with torch.autograd.graph.saved_tensors_hooks(lambda x: x, lambda x: pytest.fail("unpacked")):
        graph = weight.exp()
    assert ([leak[1] for leak in leaks_of(step, 40)], len(searches)) == (["kept[-1]"], 5)
    del graph


def test_the_search_keeps_no_variable_alive():
    history = []
    with fft.profile() as recording:
        for _ in range(8):
            large = torch.ones(64 * KIB)
            history.append(torch.ones(1))
            recording.step()
            del large
    assert len({step.peak_bytes - 4 * step.index for step in recording.steps}) == 1


@pytest.mark.parametrize("too_much", [lambda: torch.ones(1 << 58), lambda: np.ones(1 << 58)])
def test_running_out_of_memory_gets_a_note_on_what_holds_the_most(too_much):
    model = nn.Sequential(nn.ReLU(), nn.Tanh())

    def run():
        with fft.profile():
            small = torch.ones(KIB)  # small
            return small, model(torch.ones(256 * KIB)), too_much()  # large

    with pytest.raises((RuntimeError, MemoryError)) as caught:
        run()
    rows = notes(caught.value).split("\n")
    assert [row.split()[:2] for row in rows[1:3]] == [["2.00", "MiB"], ["4.00", "KiB"]]
    assert (rows[1].endswith("# large"), rows[2].endswith("# small")) == (True, True)
    assert rows[-1].split() == ["1.00", "MiB", "Sequential.1"]


@pytest.mark.holds_without_hooks
def test_another_error_gets_no_such_note():
    with pytest.raises(RuntimeError) as caught, fft.profile():
        torch.ones(2) + torch.ones(3)
    assert notes(caught.value) == ""


def test_a_line_that_only_takes_a_list_out_does_not_store():
    table = {}

    def step(index):
        bucket = table.setdefault(0, [])
        bucket.append(torch.ones(KIB))

    assert leaks_of(step) == [(4 * KIB, "table[0][-1]", [])]


def test_what_a_compile_makes_for_good_is_held():
    def held(wrap):
        with fft.profile() as recording:
            weight = nn.Parameter(torch.ones(64 * KIB))
            step = wrap(torch.optim.Adam([weight]).step)
            for _ in range(3):
                weight.sum().backward()
                step()
        return recording.steps[-1].held_bytes // KIB

    assert held(torch.compile(backend="eager")) == held(lambda step: step) == 4 * 256


def test_a_line_that_stores_through_the_module_and_under_the_right_key(tmp_path, monkeypatch):
    (tmp_path / "metrics.py").write_text(
        "logged = {'step times': [], 'losses': []}\n"
        "def log(index):\n"
        "    logged['step times'].append(index)  # another key\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import metrics

    def step(index):
        metrics.log(index)
        metrics.logged["losses"].append(torch.ones(KIB))  # stored

    assert leaks_of(step) == [(4 * KIB, "logged['losses'][-1]", ["stored"])]


def test_a_variable_that_has_only_the_latest_is_not_the_keeper():
    with fft.profile() as recording:
        for _ in range(12):
            latest = torch.ones(KIB)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(latest))  # As native code may leak it.
            recording.step()
    assert [each[:3:2] for each in recording._profile().leaks] == [(4 * KIB, "")]
