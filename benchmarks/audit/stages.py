"""The stages, and chains of them, that a program goes through. Each gives the graphs to judge."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch._inductor.lowering  # Inductor's decompositions use it without importing it.
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.decomposition import select_decomp_table
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx

Inputs = tuple[torch.Tensor, ...]


class Stage(NamedTuple):
    run: Callable[[torch.nn.Module, Inputs], list[Any]]
    able: set[str]  # The needs of lanes that torch can meet there.


def symbolic(model: torch.nn.Module) -> torch.fx.GraphModule:
    tracer = torch.fx.Tracer()
    tracer.record_stack_traces = tracer.proxy_buffer_attributes = True
    return torch.fx.GraphModule(model, tracer.trace(model))


def aten(function: Callable[..., Any], inputs: Inputs) -> torch.fx.GraphModule:
    options = {"_allow_non_fake_inputs": True, "record_stack_traces": True}
    return make_fx(function, tracing_mode="fake", **options)(*inputs)


def with_gradients(model: torch.nn.Module, inputs: Inputs) -> torch.fx.GraphModule:
    def training_step(*inputs: torch.Tensor) -> Inputs:
        results = model(*inputs)
        return torch.autograd.grad(results, inputs, results)

    return aten(training_step, tuple(x.requires_grad_() for x in inputs))


def export(model: torch.nn.Module, inputs: Inputs, strict: bool = False) -> ExportedProgram:
    shapes = [{0: Dim.AUTO} for _ in inputs]
    return torch.export.export(model, inputs, dynamic_shapes=shapes, strict=strict)


def reloaded(program: ExportedProgram) -> ExportedProgram:
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(file)


def unpickled(module: torch.nn.Module) -> torch.nn.Module:
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def compile_with(backend: Any, model: torch.nn.Module, inputs: Inputs) -> Inputs:
    torch.compiler.reset()
    for x in inputs:
        torch._dynamo.maybe_mark_dynamic(x, 0)
    with torch._dynamo.config.patch(
        capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        return torch.compile(model, backend=backend, fullgraph=True)(*inputs)


def dynamo(model: torch.nn.Module, inputs: Inputs) -> list[Any]:
    graphs = []
    compile_with(lambda gm, _: graphs.append(gm) or gm, model, inputs)
    return graphs


def aot(model: torch.nn.Module, inputs: Inputs, **options: Any) -> list[Any]:
    """The forward and the backward graph."""
    graphs = []
    backend = aot_autograd(
        fw_compiler=lambda gm, _: graphs.append(gm) or make_boxed_func(gm.forward), **options
    )
    results = compile_with(backend, model, tuple(x.requires_grad_() for x in inputs))
    sum(result.sum() for result in results).backward()
    return graphs


def aot_as_inductor(model: torch.nn.Module, inputs: Inputs) -> list[Any]:
    partition = min_cut_rematerialization_partition
    return aot(model, inputs, decompositions=select_decomp_table(), partition_fn=partition)


def quantized(model: torch.nn.Module, inputs: Inputs) -> list[Any]:
    """Prepared, converted and exported again."""
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    def prepare() -> torch.fx.GraphModule:
        config = x86.get_default_x86_inductor_quantization_config()
        quantizer = x86.X86InductorQuantizer().set_global(config)
        return prepare_pt2e(export(model.eval(), inputs).module(), quantizer)

    calibrated = prepare()
    calibrated(*inputs)
    converted = convert_pt2e(calibrated)
    return [prepare(), converted, export(converted, inputs)]


_EXPORTABLE = {"values", "unbacked", "ops", "region", "autograd", "vmap"}
_ALL = {*_EXPORTABLE, "grad"}

STAGES = {
    "FX": Stage(lambda m, x: [symbolic(m)], set()),
    "FX, saved and loaded": Stage(lambda m, x: [unpickled(symbolic(m))], set()),
    "FX, then export": Stage(lambda m, x: [export(symbolic(m), x)], set()),
    "`make_fx`": Stage(lambda m, x: [aten(m, x)], _ALL),
    "`make_fx` with gradients": Stage(lambda m, x: [with_gradients(m, x)], _ALL),
    "export": Stage(lambda m, x: [export(m, x)], _EXPORTABLE),
    "strict export": Stage(lambda m, x: [export(m, x, strict=True)], _EXPORTABLE - {"autograd"}),
    "export, decomposed": Stage(lambda m, x: [export(m, x).run_decompositions()], _EXPORTABLE),
    "export, twice": Stage(lambda m, x: [export(export(m, x).module(), x)], _EXPORTABLE),
    "export, then strict export": Stage(
        lambda m, x: [export(export(m, x).module(), x, strict=True)], _EXPORTABLE
    ),
    "export, unflattened": Stage(lambda m, x: [torch.export.unflatten(export(m, x))], _EXPORTABLE),
    "export, saved, loaded, decomposed": Stage(
        lambda m, x: [reloaded(export(m, x)).run_decompositions()], _EXPORTABLE - {"vmap"}
    ),
    "PT2E quantization": Stage(quantized, _EXPORTABLE - {"vmap"}),
    "Dynamo": Stage(dynamo, _ALL),
    "AOTAutograd": Stage(aot, _ALL),
    "AOTAutograd, with Inductor's decompositions": Stage(aot_as_inductor, _ALL),
    "export, then AOTAutograd": Stage(
        lambda m, x: aot(export(m, x).module(), x), _EXPORTABLE - {"vmap", "region"}
    ),
}
