"""With and without hooks, torch makes the same things."""

import contextlib
import gc
import json
import logging
import re
import weakref

import pytest
import torch
from torch._dynamo.utils import counters

import architectures
import fastframes.torch as fft
import nets
from support import PACKAGE, ROOT, run_code

pytestmark = pytest.mark.holds_without_hooks


@contextlib.contextmanager
def everything():
    with fft.enabled(), fft.record():
        yield


def both_ways(work):
    results = []
    for context in (contextlib.nullcontext, everything):
        torch.compiler.reset()
        with context():
            results.append(work())
    return results


def codes(module):
    return [each.code for each in module.modules() if isinstance(each, torch.fx.GraphModule)]


@pytest.mark.parametrize("trace", nets.FRONT_ENDS.values(), ids=nets.FRONT_ENDS)
def test_graph_code_and_meta(trace):
    model = nets.Helped()

    def work():
        gm = trace(model, torch.ones(2))
        keys = [sorted(node.meta.keys() - {"stack_trace"}) for node in gm.graph.nodes]
        return codes(gm), keys, sorted(vars(gm)), sorted(vars(gm.graph)), sorted(gm.meta)

    plain, ours = both_ways(work)
    assert plain == ours


@pytest.mark.parametrize("strict", [False, True])
def test_exported_guards_asserts_and_outputs(strict):
    model, inputs = architectures.build("llama")

    def work():
        llama = torch.export.export(model, (), inputs, strict=strict)
        programs = (nets.export_guarded(strict), nets.export_checked(strict), llama)
        shapes = [[o[:2] for o in fft.origins(p) if o.kind != "node"] for p in programs]
        output = llama.module()(**inputs).last_hidden_state.tolist()
        return [codes(p.graph_module) for p in programs], shapes, output

    plain, ours = both_ways(work)
    assert plain == ours


def test_dynamos_guards_graphs_and_breaks():
    gm = fft.symbolic_trace(nets.Helped())
    module = nets.export_guarded().module()

    def function(x):
        y = torch.cond(x.sum() > 0, nets.inverse_root, torch.neg, (gm(x),))
        y = y + module(torch.ones(5, 4), torch.ones(5, 4)).sum()
        print(end="")
        traced = torch.fx.symbolic_trace(nets.Chain())  # Our callbacks run under Dynamo here.
        return traced(y)

    def work():
        counters.clear()
        graphs, guards = [], []
        backend = lambda gm, _: graphs.append(codes(gm)) or gm  # noqa: E731
        result = torch._dynamo.optimize(backend, guard_export_fn=guards.extend)(function)(
            torch.ones(2)
        )
        names = sorted(re.sub(r"\d+", "", f"{g.name} {g.create_fn_name()}") for g in guards)
        return (
            str(result),
            graphs,
            names,
            sum(counters["graph_break"].values()),
            dict(counters["frames"]),
        )

    plain, ours = both_ways(work)
    assert plain == ours


@pytest.mark.slow(in_ci=True)
def test_inductors_cache_is_hit_across_hooks(tmp_path):
    script = """
        import json, sys, torch, nets
        from torch._dynamo.utils import counters
        from torch._functorch import config
        import fastframes.torch as fft

        def compile_and_count(autograd_cache):
            torch.compiler.reset()
            counters.clear()
            torch.manual_seed(0)
            with config.patch(enable_autograd_cache=autograd_cache):
                x = torch.full((3, 2), 4.0, requires_grad=True)
                torch.compile(nets.Helped(), dynamic=True)(x).sum().backward()
            found = {**counters["inductor"], **counters["aot_autograd"]}
            cached = {k: v for k, v in found.items() if k.endswith(("cache_hit", "cache_miss"))}
            return cached, x.grad.tolist()

        runs = [compile_and_count(True)]
        with fft.enabled(), fft.record():
            runs += [compile_and_count(True), compile_and_count(False)]
        print(json.dumps(runs))
    """
    env = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    plain, cached, retraced = json.loads(run_code(script, env=env, cwd=ROOT / "tests"))
    assert plain[0]["fxgraph_cache_miss"] == 2
    assert cached[0] == {"autograd_cache_hit": 1, "fxgraph_cache_hit": 2}
    assert retraced[0] == {"fxgraph_cache_hit": 2}
    assert plain[1] == cached[1] == retraced[1]


def test_no_frame_of_ours_appears_in_torchs_messages(caplog, capfd):
    def fails(x):
        return torch.cond(x.sum() > 0, lambda v: v + 1 if v.sum().item() else v, torch.neg, (x,))

    messages = []
    torch._logging.set_logs(dynamo=logging.DEBUG, guards=True, graph_code=True)
    logging.getLogger("torch.fx.experimental.symbolic_shapes").addHandler(caplog.handler)
    logging.getLogger("torch._dynamo").addHandler(caplog.handler)
    try:
        with everything(), torch._dynamo.config.patch(verbose=True):
            nets.export_checked()
            torch.compile(nets.Guarded(), backend="eager", dynamic=True)(
                torch.ones(5, 4), torch.ones(5, 4)
            )
            with pytest.raises(Exception, match="cond") as caught:
                torch.compile(fails, backend="eager", fullgraph=True)(torch.ones(2))
            messages += [str(caught.value), *(str(entry.path) for entry in caught.traceback)]
    finally:
        logging.getLogger("torch.fx.experimental.symbolic_shapes").removeHandler(caplog.handler)
        logging.getLogger("torch._dynamo").removeHandler(caplog.handler)
        torch._logging.set_logs()
    text = "\n".join([*messages, caplog.text, capfd.readouterr().err])
    assert "[guard added]" in text
    assert "symbolic_convert.py" in text
    assert PACKAGE not in text


@pytest.mark.parametrize(
    "work",
    [
        lambda model: torch.compile(model, backend="aot_eager", dynamic=True)(torch.ones(3, 2)),
        lambda model: torch.export.export(model, (torch.ones(3, 2),)).module()(torch.ones(3, 2)),
        lambda model: torch.fx.symbolic_trace(nets.recording_trace(model)),
    ],
    ids=["compile", "export", "fx"],
)
def test_a_model_is_freed_as_it_is_without_us(work):
    def is_freed():
        model = nets.Helped()
        weight = weakref.ref(model.proj.weight)
        work(model)
        del model
        torch.compiler.reset()
        gc.collect()
        gc.collect()
        return weight() is None

    plain, ours = both_ways(is_freed)
    assert ours == plain
