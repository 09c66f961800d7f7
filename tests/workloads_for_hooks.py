"""Small jobs that between them reach every callback of every hook."""

import contextlib
import functools
import io
import operator
import os
import pickle
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import torch
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._traceback import CapturedTraceback

import fastframes.torch as fft
import nets

X = torch.ones(2)


class Workload(NamedTuple):
    run: Callable[[], object]  # Returns plain data, or raises what torch raises.
    reaches: tuple[str, ...]  # How the names of the callbacks start that are tried on it.


WORKLOADS = {}


def reaches(*names):
    def add(run):
        WORKLOADS[run.__name__] = Workload(run, names)
        return run

    return add


def compiled(function, backend="eager", **options):
    return torch.compile(function, backend=backend, **options)


@reaches(
    "_saving.", "_passes.helper_nodes", "_passes.subgraph_calls.label_sub", "_stacks.derivatives"
)
def saving():
    module = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(nets.Chain())))
    with tempfile.TemporaryDirectory() as folder:
        module.to_folder(folder)
    with torch.package.PackageExporter(io.BytesIO()) as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "model.pkl", torch.fx.symbolic_trace(nets.Chain()))
    return module.code


@reaches(
    "_passes.inheritance", "_passes.fusion.after_replacing_pattern", "_passes.fusion.after_fus"
)
def passes():
    from torch.ao.quantization.quantize_fx import fuse_fx

    module = torch.fx.symbolic_trace(nets.Chain())
    x, first, second, *_ = module.graph.nodes
    with module.graph.inserting_after(x):
        first.replace_all_uses_with(module.graph.call_function(torch.neg, (x,)))
    second.replace_input_with(second.args[0], first)
    torch.fx.replace_pattern(module, lambda x: operator.add(x, 3), lambda x: x * 3)
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    return module.code, fuse_fx(layers.eval()).code


@reaches(
    *("_errors.leaks", "_nodes.guard_stacks.extract", "_errors.run_time.note"),
    *("_recorder.tracing.before_trace", "_recorder.tracing.after_trace"),
)
def tracing():
    module = make_fx(lambda *values: values[0] @ values[0])(X)
    CapturedTraceback.format_all([CapturedTraceback.extract()])
    return module(torch.ones(2, 3))


@reaches(
    *("_nodes.runtime_asserts", "_shapes.shape_env.capture_for", "_passes.subgraph_calls"),
    *("_recorder.tracing.after_capture",),
    *("_recorder.compiles.before_export", "_recorder.compiles.after_export"),
)
def exporting():
    torch.export.save(nets.export_checked(), file := io.BytesIO())
    torch.export.load(file)
    return torch.export.unflatten(torch.export.export(nets.Helped(), (X,)))(X).shape


class Branches(torch.nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] > 3 else x


@reaches("_shapes.input_guards", "_errors.front_ends.note_v", "_errors.front_ends.before_check")
def violating_a_constraint():
    torch.export.export(Branches(), (torch.ones(5),), dynamic_shapes=[[Dim.AUTO]]).module()
    torch.export.export(Branches(), (torch.ones(5),), dynamic_shapes=[[Dim("rows")]])


@reaches("_errors.shapes")
def depending_on_data():
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return bool(ShapeEnv().create_unbacked_symint() > 0)


@reaches(
    *("_errors.higher_order_ops", "_errors.front_ends", "_recorder.compiles.after_failed_c"),
    "_recorder.compiles.after_failed_t",
)
def failing_in_a_body():
    def fails(x):
        raise ValueError

    compiled(lambda x: torch.cond(x.sum() > 0, nets.inverse_root, fails, (x,)), fullgraph=True)(X)


@reaches(
    *("_errors.backward", "_recorder.timing.after_derivative", "_recorder.timing.before_node"),
    "_nodes.fx_tracers",
)
def passing_a_wrong_gradient():
    from torch.testing._internal.two_tensor import TwoTensor

    pair = TwoTensor(X.clone(), X.clone()).requires_grad_()
    compiled(lambda x: x.sin(), "aot_eager")(pair).backward(X)


@reaches("_recompiles.float_guards")
def fixing_a_float():
    return compiled(lambda x, low: x.clamp(min=low), "aot_eager", dynamic=True)(X, 2.5).tolist()


@reaches("_nodes.attributes")
def reading_an_attribute():
    return torch.fx.symbolic_trace(lambda x: x.view(x.shape)).code


@reaches("_passes.fusion.after_merging")
def merging_equal_nodes():
    from torch._functorch.compile_utils import fx_graph_cse

    return str(fx_graph_cse(make_fx(lambda x: x.sin() + x.sin())(X).graph))


@reaches("_nodes.shared_bodies")
def sharing_a_body():
    region = torch.compiler.nested_compile_region(nets.inverse_root)
    return compiled(lambda x: region(x) + region(x * 2))(X).tolist()


@reaches("_nodes.dynamo_tracers")
def inlining_a_graph():
    return compiled(torch.fx.symbolic_trace(nets.Chain()))(X).tolist()


@reaches("_onnx.exporter.gather_notes")
def failing_to_convert():
    class Net(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)

    torch.onnx.export(Net().eval(), (torch.ones(2, 2),), verbose=False)


@reaches("_onnx.")
def converting():
    layers = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.BatchNorm2d(1)).eval()
    program = torch.onnx.export(layers, (torch.ones(1, 1, 2, 2),), verbose=False)
    return [node.op_type for node in program.model.graph]


class Limited(torch.nn.Module):
    def forward(self, count):
        torch._check(count.item() <= 2)
        return count


@functools.cache
def _package_folder():
    return tempfile.TemporaryDirectory()


@reaches(
    "_inductor.packages.before",
    "_inductor.packages.after_packaging",
)
def packaging():
    return torch._inductor.aoti_compile_and_package(
        torch.export.export(Limited(), (torch.tensor(1),)),
        package_path=f"{_package_folder().name}/limited.pt2",
        inductor_configs={"aot_inductor.precompile_headers": False},
    )


_package = functools.cache(packaging)


@reaches("_inductor.packages")
def running_a_package():
    torch._inductor.aoti_load_package(_package())(torch.tensor(5))


@reaches("_errors.compiling.note_failed_operator", "_errors.device_errors")
def mixing_devices():
    def function(x):
        return x + torch.ones(2, device="meta")

    with contextlib.suppress(RuntimeError):
        make_fx(function, tracing_mode="fake")(X)
    compiled(function)(X)


@reaches("_errors.compiling")
def failing_in_a_derivative():
    compiled(lambda x: torch.special.zeta(x, 2), "aot_eager")(X.clone().requires_grad_())


@reaches("_inductor.compile_errors", "_recorder.compiles.after_failed_graph")
def failing_to_lower():
    from torch._inductor.lowering import lowerings

    with mock.patch.dict(lowerings, {torch.ops.aten.erf.default: None}):
        compiled(lambda x: x.erf(), "inductor", options={"fx_graph_cache": False})(X)


@reaches("_recorder.skips", "_inductor.skips")
def skipping_cuda_graphs():
    from torch._inductor.compile_fx import compile_fx_inner
    from torch._inductor.output_code import CompiledFxGraphConstantsWithGm
    from torch._inductor.utils import BoxedBool

    compiled(lambda x: x + 1, "cudagraphs")(X)
    module = make_fx(lambda x: (x @ x,), tracing_mode="fake")(square := torch.ones(2, 2))
    with torch._inductor.config.patch({"fx_graph_cache": False, "triton.cudagraphs": True}):
        graph = compile_fx_inner(module, [square])
        graph.device_types.add("cuda")
        options = {"cudagraphs": BoxedBool(True), "is_backward": False}
        graph.post_compile([square], CompiledFxGraphConstantsWithGm(module), options)


@torch.library.custom_op("workloads::tune", mutates_args=())
def tune(x: torch.Tensor) -> torch.Tensor:
    from torch._inductor.codegen.multi_kernel import MultiKernelCall

    kernel = MultiKernelCall.__new__(MultiKernelCall)
    kernel._kernels = []
    kernel.benchmark_sub_kernels()
    kernel.record_choice("multi_kernel_0", "first")
    return x.clone()


tune.register_fake(torch.empty_like)


@reaches(
    *("_recorder.kernel_times.before_tuning",),
    *("_recorder.kernels.note_choice", "_recorder.kernels.after_first_use"),
)
def autotuning():
    return compiled(lambda x: tune(x), "inductor")(X).tolist()


@reaches(
    "_recorder.kernel_times.after_new_builder",
)
def building():
    from torch._inductor.async_compile import AsyncCompile, CppPythonBindingsCodeCache

    with (
        torch._inductor.config.patch(compile_threads=1),
        mock.patch.object(CppPythonBindingsCodeCache, "load_pybinding", _build_an_empty_file),
    ):
        AsyncCompile().cpp_pybinding([], "")


def _build_an_empty_file(*args):
    from torch._inductor.cpp_builder import BuildOptionsBase, CppBuilder, get_cpp_compiler

    with tempfile.TemporaryDirectory() as folder:
        options = BuildOptionsBase(get_cpp_compiler(), compile_only=True)
        with open(source := f"{folder}/empty.cpp", "w"):
            CppBuilder("empty", source, options, folder).build()


@reaches("_inductor.", "_recorder.kernel")
def generating_kernels():
    from torch._inductor.codecache import PyCodeCache

    def function(x, index):
        square = x @ x + x  # Inductor has a pattern that replaces this,
        return (square @ x + x @ square)[index]  # and one that lowers this.

    PyCodeCache.cache_clear()
    settings = {"fx_graph_cache": False, "compile_threads": 2, "max_autotune_gemm": True}
    with torch._inductor.config.patch(**settings, max_autotune_gemm_backends="ATEN"):
        compiled(function, "inductor")(torch.ones(2, 2), torch.tensor([9]))


@reaches("_recompiles.", "_recorder.", "_shapes.", "_nodes.guard_stacks", "_errors.run_time")
def recompiling():
    def function(x):
        y = x + 1 if x.shape[0] > 3 else x
        torch._dynamo.graph_break()
        return y

    function = compiled(function, dynamic=True)
    return [function(torch.ones(size)).tolist() for size in (5, 2)]


@reaches("_autograd.compiled_functions", "_autograd.failures", "_autograd.checkpoints")
def failing_backward():
    from torch.utils.checkpoint import checkpoint

    x, size = torch.ones(3, requires_grad=True), [3]
    sine = compiled(lambda x: x.sin(), "aot_eager", dynamic=True)
    loss = checkpoint(lambda x: sine(x[: size[0]].clone()), x, use_reentrant=False).sum()
    size[0] = 2
    loss.backward()


@reaches("_recorder.uncompiled")
def running_uncompiled():
    function = compiled(lambda x: x + 1)
    first = function(X)
    with torch.compiler.set_stance("eager_on_recompile"):
        return first.tolist(), function(X.double()).tolist()


@reaches("_recorder.collectives")
def becoming_a_rank():
    try:
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        return torch.distributed.get_rank()
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


@reaches("_autograd.compiled_autograd", "_recorder.compiles.start_capture")
def compiling_autograd():
    x = torch.ones(2, requires_grad=True)
    with torch._dynamo.compiled_autograd._enable(lambda gm: gm):
        x.sin().sum().backward()
    return x.grad.tolist()


@reaches("_nans.", "_watching.", "_nodes.module_paths")
def finding_nans():
    x = torch.ones(2, requires_grad=True)
    with fft.find_nans():
        loss = compiled(lambda x: x.sin().sum(), "aot_eager")(x)
        torch.amp.GradScaler("cpu").scale(loss).backward()
        torch.autograd.set_detect_anomaly(False)
        type("Tagged", (torch.Tensor,), {})(X)
        weight = torch.nn.Parameter(X.clone())
        weight.register_hook(torch.neg)
        weight.data = X.clone()
        weight.data_ptr()
        torch.optim.SGD([weight]).step()
        X.numpy()
        vars(torch.ops.aten).pop("sinc", None)
        either = compiled(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))(X)
        if aot := getattr(compiled(lambda x: x + 1, fullgraph=True), "aot_compile", None):
            with contextlib.suppress(RuntimeError):
                aot(((X,), {}))
        return x.grad.tolist(), repr(torch.ops.aten.sinc(either))


@reaches("_gradients.")
def finding_lost_gradients():
    model = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False), torch.nn.Linear(1, 1))
    torch.nn.init.ones_(model[0].weight)
    try:
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        with fft.find_lost_gradients():
            hidden = model[0](X)
            values = hidden.data.numpy(), hidden.detach().tolist(), torch.tensor([hidden])
            hidden.backward()
            torch.optim.SGD(model.parameters()).step()
            model.forward, wrapped = (
                model[0].forward,
                torch.nn.parallel.DistributedDataParallel(model),
            )
            for loss in (values[2], wrapped(X)):
                with contextlib.suppress(RuntimeError):
                    loss.backward()
                    wrapped(X)
            return values[1]
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


@reaches(*(f"_profiling.callbacks.{when}_{what}" for when, what in (
    ("before", "fork"), ("after", "fork"), ("before", "batch"), ("before", "gloo"),
    ("before", "capture"), ("after", "capture"), ("after", "compiling"),
)))  # fmt: skip
def profiling_around_the_loop():
    parent = os.getpid()
    loader = torch.utils.data.DataLoader([1], num_workers=1, multiprocessing_context="fork")
    batches = iter(loader)
    with fft.profile(), ThreadPoolExecutor(1) as pool:
        try:
            if child := os.fork():
                os.waitpid(child, 0)
        finally:
            if os.getpid() != parent:
                os._exit(0)
        torch.distributed.ProcessGroupGloo(torch.distributed.HashStore(), 0, 1)
        with contextlib.suppress(TypeError, AttributeError):  # It needs no GPU to fail.
            torch.cuda.CUDAGraph.capture_begin(object())
        pool.submit(compiled(lambda x: x.sin()), X).result()
        return [batch.item() for batch in batches]


@reaches("_profiling.")
def profiling():
    x = torch.ones(2, requires_grad=True)
    with fft.profile():
        compiled(lambda x: x.sin().sum(), "inductor")(x).backward()
        torch.optim.SGD([x]).step()
        with torch.profiler.profile():
            return x.grad.tolist()
