"""Work with torch, done with and without hooks. The suite both times it and counts instructions.

A contest maps each contestant, the baseline first, to a context and a function that prepares the
work. Only the call of what that function returns is measured.
"""

import contextlib
import functools
import operator
import pickle
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import fastframes
import fastframes.torch as fft
from workloads import Attention, Tower, chain, long_function, on_short_stack

PLAIN = contextlib.nullcontext


def against_torch(prepare):
    return {"torch": (PLAIN, prepare), "fastframes": (fft.enabled, prepare)}


def fx_trace(make_root):
    def prepare(tracer_class=torch.fx.Tracer, record=False):
        tracer = tracer_class()
        tracer.record_stack_traces = record
        return functools.partial(tracer.trace, make_root())

    return {
        "no stacks": (PLAIN, prepare),
        **against_torch(lambda: prepare(record=True)),
        "mixin and hooks": (fft.enabled, lambda: prepare(fft.Tracer)),
        "mixin alone": (PLAIN, lambda: prepare(fft.Tracer)),
    }


def fx_blocks(nodes):
    model = Tower(nodes)
    return fx_trace(lambda: model)


def fx_long_function(lines):
    return fx_trace(lambda: long_function(lines))


def llama():
    import architectures  # It takes long to import, above all under callgrind.

    return architectures.build("llama")


def export_llama():
    model, inputs = llama()

    def prepare():
        return lambda: torch.export.export(model, (), inputs)

    def no_stacks():
        return mock.patch("torch.fx.config.do_not_emit_stack_traces", True)

    return {"no stacks": (no_stacks, prepare), **against_torch(prepare)}


def compile_llama():
    model, inputs = llama()

    def prepare():
        torch.compiler.reset()
        return lambda: torch.compile(model, backend="eager")(**inputs)

    return {**against_torch(prepare), "recording": (fft.record, prepare)}


def at_depth_50(method, calls=200):
    def prepare():
        call = getattr(ShapeEnv(), method)
        return lambda: chain(49)(lambda: [call() for _ in range(calls)])

    return against_torch(prepare)


def captures(calls):
    """Divide a count by `calls`. It includes the loop, which alone is the baseline."""

    def loop():
        for _ in range(calls):
            pass

    def extracting(extract=fastframes.extract):
        for _ in range(calls):
            extract(skip=1)

    def at_depth(leaf):
        return PLAIN, lambda: lambda: on_short_stack(lambda: chain(50)(leaf))

    return {"empty loop": at_depth(loop), "fastframes": at_depth(extracting)}


def training_step():
    model = torch.nn.Sequential(*(Attention() for _ in range(4)))
    x = torch.randn(2, 16, 64)

    def step():
        model(x).square().mean().backward()

    def prepare():
        step()  # A turn's thread is new, and torch starts its pool for it.
        return step

    return prepare


def outside_profiled_steps():
    prepare = training_step()

    @contextlib.contextmanager
    def after_the_profiled():
        with fft.profile(steps=range(1, 2)):
            for _ in range(2):
                prepare()
            yield

    return {"plain step": (PLAIN, prepare), "fastframes": (after_the_profiled, prepare)}


@contextlib.contextmanager
def anomaly_mode(hooks=PLAIN, check_nan=False):
    with hooks(), torch.autograd.set_detect_anomaly(True, check_nan):
        yield


def anomaly_step():
    prepare = training_step()
    return {
        "plain step": (PLAIN, prepare),
        "hooks alone": (fft.enabled, prepare),
        "torch": (anomaly_mode, prepare),
        "fastframes": (functools.partial(anomaly_mode, fft.enabled), prepare),
    }


def finding_nans():
    prepare = training_step()
    return {
        "torch": (functools.partial(anomaly_mode, check_nan=True), prepare),
        "torch, no check": (anomaly_mode, prepare),
        "fastframes": (fft.find_nans, prepare),
        "plain step": (PLAIN, prepare),
    }


def symbols():
    return at_depth_50("create_unbacked_symint")


def guard_locations():
    return at_depth_50("_get_sloc", calls=1000)


def additions(nodes):
    def function(x):
        for _ in range(nodes):
            x = x + 1
        return x

    return fft.symbolic_trace(function)


def load_module(nodes):
    with fft.enabled():
        data = pickle.dumps(additions(nodes))
    return against_torch(lambda: functools.partial(pickle.loads, data))


def build_then_wire(nodes):
    def run_pass(graph):
        new = {}
        for old in graph.find_nodes(op="call_function", target=operator.add):
            with graph.inserting_after(old):
                args = torch.fx.map_arg(old.args, lambda arg: new.get(arg, arg))
                new[old] = graph.call_function(torch.add, args)
        for old, replacement in new.items():
            old.replace_all_uses_with(replacement)

    return against_torch(lambda: functools.partial(run_pass, additions(nodes).graph))


class Checks(torch.nn.Module):
    def forward(self, counts):
        sizes = [count.item() for count in counts.unbind()]
        for size in sizes:
            torch._check(size % 2 == 0)
        return sizes


def export_checks(items):
    counts = torch.zeros(items, dtype=torch.long)
    return against_torch(lambda: functools.partial(torch.export.export, Checks(), (counts,)))
