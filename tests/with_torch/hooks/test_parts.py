"""A part of torch that is missing costs only what needs it."""

import importlib
import io
import json

import pytest
import torch

import fastframes.torch as fft
from fastframes.torch._hooks import patching, registry
from fastframes.torch._hooks.registry import HOOKS
from fastframes.torch._notes import notes_on

RECORDER = HOOKS["recorder"]
NEEDED_BY_THE_GATE = {
    patch.target.name
    for hook in ("shapes", "fx", "dynamo", "recorder")
    for patch in HOOKS[hook].core.patches
}
OTHERS = {
    patch.target.name for part in RECORDER.extras if not part.is_too_new for patch in part.patches
}


@pytest.fixture
def rename(monkeypatch):
    """Our patches no longer find the target, and torch's own calls still do."""
    monkeypatch.setattr(registry, "_warned", set())
    locate = patching._locate

    def rename(lost):
        importlib.import_module(lost.partition(":")[0])
        monkeypatch.setattr(patching, "_locate", lambda at: locate(f"{at}_" if at == lost else at))

    return rename


def recompile():
    with fft.record() as recording:
        status = fft.status()["recorder"]
        for text in ("a", "bb"):
            torch.compile(lambda x, s: x + len(s), backend="eager")(torch.ones(2), text)
    return recording, status


@pytest.mark.parametrize("target", sorted(OTHERS - NEEDED_BY_THE_GATE))
@pytest.mark.slow_but_for(7)
def test_the_gate_works_without(target, rename, tmp_path):
    rename(target)
    name = target.partition(":")[2]
    with pytest.warns(RuntimeWarning, match="fastframes: the .* hook"):
        recording, status = recompile()
    assert status.startswith("active, without ")
    assert name in status
    recording.check(recompiles=1, min_compiles=2)
    with pytest.raises(AssertionError, match="1 recompile"):
        recording.check(recompiles=0)

    recording.print_summary(summary := io.StringIO())
    recording.save_json(tmp_path / "r.json")
    assert name in summary.getvalue()
    assert name in recording._repr_html_().partition("&lt;main")[0]
    assert any(name in part for part in json.loads((tmp_path / "r.json").read_text())["missing"])


def test_the_rest_of_the_timing_stays(rename):
    rename("torch._inductor.cpp_builder:CppBuilder.__init__")
    with pytest.warns(RuntimeWarning, match="CppBuilder") as caught:
        recording, _ = recompile()
    assert len(caught) == 1
    assert __file__ in {file for file, _ in recording.seconds_by_line()}


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the hook needs a newer torch")
@pytest.mark.parametrize(
    ("lost", "has_kernels", "has_note"),
    [
        ("torch._inductor.pattern_matcher:LoweringPatternEntry.apply", True, True),
        ("torch._inductor.package.package:load_package", True, True),
        ("torch._inductor.codegen.wrapper:PythonWrapperCodegen.generate", True, False),
        ("torch._inductor.scheduler:Scheduler.codegen_extern_call", False, False),
    ],
)
def test_a_missing_target_of_inductors_loses_only_what_needs_it(
    rename, lost, has_kernels, has_note
):
    def look_up(table, index):
        return table[index] + 1

    rename(lost)
    compiled = torch.compile(look_up, options={"fx_graph_cache": False})
    with (
        pytest.warns(RuntimeWarning, match="inductor hook is without"),
        fft.record() as recording,
        pytest.raises(RuntimeError, match="index out of bounds") as caught,
    ):
        compiled(torch.ones(3), torch.tensor([7]))
    assert [bool(kernel.stacks) for kernel in recording.kernels] == [has_kernels]
    assert any("table[index]" in note for note in notes_on(caught.value)) == has_note


@pytest.mark.holds_without_hooks
def test_the_gate_closes_without_what_it_counts(rename):
    rename("torch._dynamo.eval_frame:_callback_from_stance")
    with pytest.warns(RuntimeWarning, match="recorder hook stays off"):
        recording, status = recompile()
    assert status.startswith("unavailable: ")
    with pytest.raises(RuntimeError, match="recorder hook was unavailable"):
        recording.check(recompiles=5)
