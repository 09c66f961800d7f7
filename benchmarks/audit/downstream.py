"""Inductor's kernels and ONNX nodes, judged by the generated code and the ONNX graph."""

import contextlib
import dataclasses
import re
import uuid
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo.utils import counters
from torch._inductor.graph import GraphLowering

import fastframes.torch as fft

from .judge import Verdict, verdict
from .lanes import UNARY
from .programs import Program
from .readers import Places, Reader, places_of

# How each function shows in a C++ or a Triton kernel.
_IN_KERNEL = {name: rf"\b{name}\(" for name in UNARY} | {
    "sigmoid": r"\b(exp|sigmoid)\(",
    "relu": r"clamp_min|std::max\(|max_propagate|\.maximum\(",
}
_FROM_ONNX = {
    **{name.title(): name for name in UNARY},
    "Conv": "conv2d",
    "Gemm": "linear",
    "MaxPool": "max_pool2d",
    "LayerNormalization": "layer_norm",
}


@contextlib.contextmanager
def _own_cache_entries() -> Iterator[None]:
    with (
        torch.compiler.config.patch(cache_key_tag=uuid.uuid4().hex),
        torch._dynamo.config.patch(capture_scalar_outputs=True, automatic_dynamic_shapes=False),
    ):
        yield


def _compile(model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[Any, str]:
    torch.compiler.reset()
    codes: list[str] = []
    with (
        mock.patch.object(GraphLowering, "save_output_code", codes.append),
        fft.record() as recording,
        torch.no_grad(),
    ):
        torch.compile(model, fullgraph=True)(*inputs)
    return recording, "\n".join(codes)


def judge_kernels(program: Program, _: Reader, *, warm: bool) -> Iterator[Verdict]:
    """On a warm cache, which a copy of the program has filled from other lines of another file."""
    with _own_cache_entries():
        if warm:
            _compile(program.moved().model(), program.inputs())
        counters.clear()
        recording, code = _compile(program.model(), program.inputs())
        # Torch caches no graph with certain operators, and compiles that again.
        assert not counters["inductor"]["fxgraph_cache_miss" if warm else "fxgraph_cache_hit"]
    sources = dict(re.findall(r"^(\w+) = async_compile\.(.*?)'''[^\n]*\)$", code, re.M | re.S))
    unlisted = sources.keys() - {kernel.name for kernel in recording.kernels}
    found = (each for each in recording._findings() if each.kind == "kernel")
    kernels = [(each.name, list(map(places_of, each.where.makers))) for each in found]
    for name, stacks in (*kernels, *((name, []) for name in unlisted)):
        if name in sources:
            yield _judge_generated(program, name, sources[name], stacks)
        else:
            clues = {part.rstrip("_") for part in name.split(".")}
            truths = list(program.truths.values())
            yield verdict(
                program,
                "node",
                name,
                [t for t in truths if t.claims(clues)] or truths,
                clues,
                stacks,
            )


def _judge_generated(program: Program, name: str, source: str, stacks: list[Places]) -> Verdict:
    """Each line must be of a lane whose size the loops hold, and have its function in the code."""
    numbers = {int(number) for number in re.findall(r"\b\d+(?=L\b)|(?<=numel = )\d+", source)} - {0}
    looped = [t for rows, t in program.truths.items() if any(n % rows == 0 for n in numbers)]
    if not looped and "r0_numel" in source:  # The steps of a split reduction have other sizes.
        looped = list(program.truths.values())
    present = {function for function, spelt in _IN_KERNEL.items() if re.search(spelt, source)}
    truths = []
    for truth in program.truths.values():
        lines = {
            line: own
            for line, own in truth.lines.items()
            # What works on a scalar or on an unbacked size shows no size of its lane.
            if (truth in looped or truth.name in ("item", "mask", "cond", "loop"))
            and (own.isdisjoint(UNARY) or own & present)
        }
        truths.append(dataclasses.replace(truth, lines=lines))
    found = verdict(program, "node", name, truths, set(), stacks)
    ends = [stack[-1][1] for stack in stacks if stack]
    named = {f for t in truths for line in ends for f in t.lines.get(line, ()) if f in UNARY}
    is_whole = present - {"exp", "sigmoid", "relu"} <= named  # Those three show in others too.
    return found._replace(outcome="none") if found.outcome == "right" and not is_whole else found


def judge_onnx(program: Program, reader: Reader) -> Iterator[Verdict]:
    exported = torch.onnx.export(program.model().eval(), program.inputs(), verbose=False)
    stacks = reader.of_onnx_nodes(exported)
    graph = exported.model.graph
    lanes = {value: {rows} for value, rows in zip(graph.inputs, program.truths, strict=True)}
    for node in graph:
        inner = [
            n for each in node.attributes.values() if each.type.name == "GRAPH" for n in each.value
        ]
        used = (value for each in (node, *inner) for value in each.inputs)
        rows = {lane for value in used for lane in lanes.get(value, ())}
        lanes.update((value, rows) for value in node.outputs)
        truths = [truth for key, truth in program.truths.items() if key in rows or not rows]
        for each in (node, *inner):
            clues = {_FROM_ONNX.get(each.op_type, "")}
            yield verdict(program, "node", each.name, truths, clues, stacks.get(each.name, []))
