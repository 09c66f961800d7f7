"""What a recording says of each kernel besides its lines, and of skipped CUDA graphs."""

import json
import linecache
import pickle
import re
from unittest import mock

import pytest
import torch
from torch.profiler import profile

import fastframes.torch as fft
from fastframes._cli import main
from fastframes.torch._recorder.clock import Shares

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.13", reason="the hook needs this release"),
    pytest.mark.usefixtures("generate_anew"),
]


def tags_in(text):
    return set(re.findall(r"  # (\w+)$", text, re.M))


def net(x, weight):
    wave = x.sin()  # sin
    product = wave @ weight  # mm
    return product.cumsum(0)  # cumsum


def inputs(**options):
    return torch.ones(2, 3, **options), torch.ones(3, 4)


def test_a_kernel_has_a_phase():
    with fft.record() as recording:
        torch.compile(net)(*inputs(requires_grad=True)).sum().backward()
    kernels = pickle.loads(pickle.dumps(recording.kernels))
    assert [k.phase for k in kernels] == ["forward"] * 3 + ["backward"] * (len(kernels) - 3)
    name, stacks, phase = kernels[-1]
    assert kernels[-1] == fft.Kernel(name, stacks, phase)
    assert "It is a backward kernel." in fft.explain(recording, name)
    explained = fft.explain(recording, "extern_kernels.mm")
    assert re.findall(r"a (\w+) kernel.\n(.*)", explained) == [
        ("forward", "float32[2, 3], float32[3, 4] -> float32[2, 4]"),
        ("backward", "float32[2, 4], float32[4, 3] -> float32[2, 3]"),
    ]


def test_compiled_autograds_kernels_are_backward():
    loss = net(*inputs(requires_grad=True)).sum()
    with fft.record() as recording, torch._dynamo.compiled_autograd._enable(torch.compile):
        loss.backward()
    assert {kernel.phase for kernel in recording.kernels} == {"backward"}


def test_explain_takes_the_names_in_a_real_profile():
    with fft.record() as recording:
        compiled = torch.compile(net, options={"cpp.enable_kernel_profile": True})
        compiled(*(given := inputs()))
    with profile() as profiler:
        compiled(*given)
    names = [e.name for e in profiler.events() if re.match(r"graph_|aten::(mm|cumsum)$", e.name)]
    assert names[0].startswith("graph_")
    assert [tags_in(fft.explain(recording, name)) for name in names] == [
        {"sin"},
        {"mm"},
        {"cumsum"},
    ]


def test_the_copy_into_a_convolutions_layout_has_its_line():
    conv = torch.nn.Conv2d(4, 8, 3)

    def features(image):
        found = conv(image)  # conv
        return found.tanh()  # tanh

    with fft.record() as recording:
        torch.compile(features)(torch.ones(2, 4, 8, 8))
    copy, call, _ = ([tags_in(s[-1].line) for s in stacks] for _, stacks, _ in recording.kernels)
    assert copy == call == [{"conv"}]


def test_the_wait_for_workers_is_shared_by_what_each_kernel_took():
    from torch._inductor.codecache import LambdaFuture, PyCodeCache

    def compile_elsewhere(self, argtypes, source):
        task = mock.Mock(**{"cancelled.return_value": False, "exception.return_value": None})
        task.result.return_value = None, 1_000_000 if "sin" in source else 3_000_000
        return LambdaFuture(lambda: lambda *args: None, task)

    def function(x):
        wave = x.sin()  # sin
        product = wave @ wave
        return product.cos()  # cos

    PyCodeCache.cache_clear()
    compiler = torch._inductor.async_compile.AsyncCompile
    with (
        torch._inductor.config.patch(compile_threads=2),
        mock.patch.object(compiler, "cpp_pybinding", compile_elsewhere),
        fft.record() as recording,
    ):
        torch.compile(function)(torch.ones(5, 5))
    PyCodeCache.cache_clear()
    (job,) = recording._log.compiles
    (shares,) = (subject for _, subject in job.clock._seconds if isinstance(subject, Shares))
    split = {tags_in("".join(texts)).pop(): seconds for texts, seconds in shares.split(4)}
    assert split == pytest.approx({"sin": 1, "cos": 3})
    places = recording.by_line("compile_seconds", phase="kernel_compiler")
    assert tags_in("".join(linecache.getline(*place) for place in places)) == {"sin", "cos"}


def test_a_skipped_cuda_graph_reaches_the_gate_the_report_and_diff(tmp_path, capsys):
    """The plain backend for CUDA graphs needs no GPU to skip a graph."""
    paths = [str(tmp_path / name) for name in ("old", "new")]
    for path, backend in zip(paths, ("aot_eager", "cudagraphs"), strict=True):
        torch.compiler.reset()
        with fft.record() as recording:
            torch.compile(net, backend=backend)(*inputs())
        recording.save_json(path)
    (skip,) = recording.cudagraph_skips
    assert (skip.kind, tags_in(skip.stack[-1].line)) == ("cudagraph_skip", {"sin"})
    assert skip.name.startswith("cpu device")
    assert skip in recording.at(__file__, skip.stack[-1].lineno)
    assert skip not in recording.origins
    recording.check(cudagraph_skips=1, min_compiles=1)
    with pytest.raises(AssertionError, match="1 CUDA graph skip, and the limit is 0"):
        recording.check(cudagraph_skips=0)
    assert json.loads((tmp_path / "new").read_text())["more_kinds"] == ["cudagraph_skip"]
    assert [main(["diff", *pair]) for pair in (paths, paths[::-1])] == [1, 0]
    assert "CUDA graph skips 0 -> 1" in capsys.readouterr().out


def test_fail_on_a_skipped_cuda_graph(cli):
    script = "import torch\ntorch.compile(lambda x: x + 1, backend='cudagraphs')(torch.ones(1))"
    result = cli("run", "--fail-on", "cudagraph_skip", "model.py", model=script)
    assert result.returncode == 1
    assert "1 CUDA graph skip, and the limit is 0:\n  model.py:2" in result.stderr


@pytest.mark.holds_without_hooks
@pytest.mark.filterwarnings("ignore:fastframes")
def test_a_limit_on_skips_does_not_pass_where_they_cannot_be_seen(monkeypatch):
    from torch._inductor import cudagraph_utils

    monkeypatch.delattr(cudagraph_utils, "log_cudagraph_skip_and_bump_counter")
    with fft.record() as recording:
        pass
    recording.check(graph_breaks=0, min_compiles=0)
    with pytest.raises(RuntimeError, match="CUDA graph skips cannot be recorded"):
        recording.check(cudagraph_skips=0, min_compiles=0)
