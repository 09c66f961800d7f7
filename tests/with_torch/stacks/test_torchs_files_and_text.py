"""What torch saves needs no fastframes, and what torch says loses nothing."""

import contextlib
import io
import logging
import pickle
import re
import warnings

import pytest
import torch
from torch.fx._graph_pickler import GraphPickler
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fastframes.torch as fft
import nets
from support import hide, run_code


@contextlib.contextmanager
def everything():
    with fft.enabled(), fft.record():
        yield


class WithoutFastframes(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("fastframes")
        return super().find_class(module, name)


@pytest.mark.holds_without_hooks
def test_a_pickled_shape_env_and_its_asserts():
    def pickled():
        shape_env = ShapeEnv()
        torch._check(shape_env.create_unbacked_symint() % 2 == 0)
        parts = ("var_to_stack", "deferred_runtime_asserts", "var_to_range_sloc", "guards")
        return pickle.dumps([getattr(shape_env, part) for part in parts])

    loaded = []
    for context in (contextlib.nullcontext, everything):
        with context():
            stacks, asserts, ranges, _ = WithoutFastframes(io.BytesIO(pickled())).load()
        (stack,), ((check,),), (ends,) = stacks.values(), asserts.values(), ranges.values()
        loaded.append((type(stack), type(check.stack), check.stack.format(), str(ends.lower)))
    assert loaded[0] == loaded[1]


@pytest.mark.holds_without_hooks
def test_graph_pickler():
    from torch._subclasses import FakeTensorMode

    with everything():
        gm = make_fx(nets.Checked(), tracing_mode="symbolic")(torch.tensor(6))
        data = GraphPickler.dumps(gm)
    assert not re.search(rb"fastframes[.\x94]", data)  # A module's name, not a folder's.
    loaded = GraphPickler.loads(data, FakeTensorMode(shape_env=ShapeEnv()))
    assert nets.innermost(loaded) == nets.innermost(gm)


@pytest.mark.skipif(not hasattr(torch.compiler, "load_compiled_function"), reason="too old")
@pytest.mark.skipif(torch.__version__ < "2.13", reason="it cannot save this backend")
@pytest.mark.holds_without_hooks
@pytest.mark.slow
def test_an_aot_compiled_function(tmp_path):
    function = """
import torch
torch._dynamo.config.capture_dynamic_output_shape_ops = True
torch._dynamo.config.enable_aot_compile = True
def positive(x):
    kept = x[x > 0]
    torch._check(kept.shape[0] <= 8)
    return kept * 2
"""
    (tmp_path / "model.py").write_text(function)
    save = """
        import fastframes.torch as fft, torch
        from model import positive
        fft.install()
        compiled = torch.compile(positive, fullgraph=True, backend="aot_eager")
        compiled.aot_compile(((torch.ones(5),), {})).save_compiled_function("f.bin")
    """
    load = """
        import torch, model
        print(torch.compiler.load_compiled_function(open("f.bin", "rb"))(torch.ones(5)).tolist())
    """
    run_code(save, cwd=tmp_path)
    assert run_code(load, hide("fastframes"), cwd=tmp_path) == "[2.0, 2.0, 2.0, 2.0, 2.0]\n"


@pytest.mark.parametrize("strict", [False, True])
def test_guard_logs_keep_torchs_places_beside_the_users_line(strict, caplog):
    logger = logging.getLogger("torch.fx.experimental.symbolic_shapes")

    def rows():
        caplog.clear()
        torch.compiler.reset()
        with caplog.at_level(logging.INFO, logger.name):
            nets.export_guarded(strict)
        return list(dict.fromkeys(row for row in caplog.messages if "[guard added]" in row))

    logger.addHandler(caplog.handler)
    try:
        plain = rows()
        with fft.enabled():
            ours = rows()
    finally:
        logger.removeHandler(caplog.handler)
    for plain_row, our_row in zip(plain, ours, strict=True):
        places = re.findall(r"[\w/]+\.py:\d+ in \w+", plain_row)
        assert f"({places[-1]})" in our_row
        assert all(place in our_row for place in places)
        assert f"# {nets.__file__}:" in our_row
    assert "return self.proj(z)  # " in ours[-1]


def overwrites(x):
    y = x.sigmoid()
    return y.mul_(2).sum()


@pytest.mark.parametrize(
    "traced_first", [pytest.param(False, marks=pytest.mark.holds_without_hooks), True]
)
def test_a_nodes_text_does_not_run_into_the_anomaly_warning(traced_first):
    from torch._functorch.aot_autograd import aot_export_module

    x = torch.ones(2, requires_grad=True)
    with fft.enabled(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(Exception, match="inplace"):  # noqa: PT012
            if traced_first:
                gm = fft.symbolic_trace(lambda x: (overwrites(x),))
                aot_export_module(gm, (x,), trace_joint=True, output_loss_index=0)
            else:
                torch.compile(overwrites, backend="aot_eager")(x)
    (warning,) = [str(w.message) for w in caught if "Error detected" in str(w.message)]
    assert "    y = x.sigmoid()\n" in warning


def test_only_profiler_metadata_puts_stacks_into_generated_code():
    """The limit that docs/torch.md states."""
    config = torch.fx.experimental._config
    if not hasattr(config, "enrich_profiler_metadata"):
        pytest.skip("this torch has no such setting")

    def code(context):
        with context():
            return make_fx(nets.inverse_root)(torch.ones(2)).code

    assert code(fft.enabled) == code(contextlib.nullcontext)
    with config.patch(enrich_profiler_metadata=True):
        codes = [code(context) for context in (fft.enabled, fft.enabled, contextlib.nullcontext)]
    assert codes[0] == codes[1] != codes[2]
    assert len({re.sub(r"fx_generated_\w+", "", each) for each in codes}) == 1
