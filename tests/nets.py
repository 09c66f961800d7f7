"""Small models, and helpers for the tests that need torch."""

import io
import sys

import torch
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.package import PackageExporter, PackageImporter

import fastframes.torch as fft
from fastframes import Stack
from support import lines


def inverse_root(x):
    return x.rsqrt()


class Helped(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = torch.nn.Linear(2, 2)

    def forward(self, x):
        y = inverse_root(x)
        return self.proj(y)


HELPED = {("y = inverse_root(x)", "return x.rsqrt()"), ("return self.proj(y)",)}


class Chain(torch.nn.Module):
    def forward(self, x):
        first = x + 1
        second = first + 2
        return second + 3


CHAIN = ["first = x + 1", "second = first + 2", "return second + 3"]


class Guarded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = torch.nn.Linear(4, 4)

    def forward(self, x, y):
        if x.shape[0] > 3:
            x = x * 2
        z = x + y
        return self.proj(z)


def export_guarded(strict=False, dims=(Dim.AUTO, Dim.AUTO)):
    args = (torch.ones(5, 4), torch.ones(5, 4))
    return torch.export.export(Guarded(), args, dynamic_shapes=(dims, dims), strict=strict)


class Checked(torch.nn.Module):
    def forward(self, count):
        n = count.item()
        pad = torch.zeros(n)
        torch._check(n % 2 == 0)
        return pad.reshape(3, n // 3)


def export_checked(strict=False):
    return torch.export.export(Checked(), (torch.tensor(6),), strict=strict)


def calls(module):
    return [node for node in module.graph.nodes if node.op.startswith("call_")]


def stacks(module):
    """The source lines of each call's stack, read from the text that the node really holds."""
    return [tuple(lines(Stack.parse(node.stack_trace or ""))) for node in calls(module)]


def has_columns(module):
    """Torch's own text has none. This tells our stacks from it where both name the same lines."""
    frames = [fft.stack_of(node)[-1] for node in calls(module)]
    return sys.version_info < (3, 11) or all(frame.colno is not None for frame in frames)


def innermost(module):
    return [stack[-1] if stack else None for stack in stacks(module)]


def ends(obj, kind):
    return {o.name: o.stack[-1].line for o in fft.origins(obj) if o.kind == kind}


def recording_trace(root):
    tracer = torch.fx.Tracer()
    tracer.record_stack_traces = True
    graph = tracer.trace(root)
    return torch.fx.GraphModule(tracer.root, graph)


def dynamo_graph(function, *args, **options):
    graphs = []
    torch.compile(function, backend=lambda gm, _: graphs.append(gm) or gm, **options)(*args)
    return graphs[0]


def aot_graphs(function, *args):
    from functorch.compile import aot_function, aot_module, make_boxed_func

    graphs = []

    def keep(gm, _):
        graphs.append(gm)
        return make_boxed_func(gm)

    aot = aot_module if isinstance(function, torch.nn.Module) else aot_function
    result = aot(function, keep, keep)(*args)
    if result.requires_grad:
        result.sum().backward()
    return graphs


FRONT_ENDS = {
    "fx": lambda model, x: recording_trace(model),
    "make_fx": lambda model, x: make_fx(model)(x),
    "make_fx recording": lambda model, x: make_fx(model, record_stack_traces=True)(x),
    "export": lambda model, x: torch.export.export(model, (x,)).graph_module,
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).graph_module,
    "aot": lambda model, x: aot_graphs(model, x)[0],
    "compile": dynamo_graph,
}


def package_bytes(module):
    buffer = io.BytesIO()
    with PackageExporter(buffer) as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", module)
    return buffer.getvalue()


def unpackage(data):
    return PackageImporter(io.BytesIO(data)).load_pickle("model", "model.pkl")
