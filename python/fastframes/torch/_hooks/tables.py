"""Every patch that fastframes makes in torch, by hook."""

from typing import NamedTuple

from .._downstream import codegen, compiled, kernel_errors
from .._downstream import onnx as onnx_export
from .._errors import backward, front_ends, higher_order_ops, leaks, run_time
from .._errors.shapes import note_data_dependence
from .._faults import Callback
from .._internals import (
    autograd,
    compiles,
    dynamo,
    export,
    fx,
    guards,
    inductor,
    onnx,
    shapes,
    tracebacks,
)
from .._internals.assumptions import Assumption
from .._nodes import (
    dynamo_tracers,
    fusion,
    fx_tracers,
    inheritance,
    runtime_asserts,
    serving,
    subgraph_calls,
)
from .._recompiles import reasons, versions
from .._recorder import compiles as compile_events
from .._recorder import events, kernels, shape_guards, timing
from .._saving import folder, pickling
from .._stacks import derivatives, float_guards, input_guards, node_text, shape_env, stand_ins
from .patching import Patch


class Hook(NamedTuple):
    patches: tuple[Patch, ...]
    assumptions: tuple[Assumption, ...]


_SHAPE_ENV = f"{shapes.MODULE}:ShapeEnv"
_NEW_SYMBOLS = [f"{_SHAPE_ENV}.create_unbacked_sym{kind}" for kind in ("int", "float", "bool")]
_NEW_ASSERT = f"{shapes.MODULE}:RuntimeAssert.__init__"
_GRAPH_MODULE = "torch.fx.graph_module:GraphModule"
_LAZY_GRAPH_MODULE = "torch.fx._lazy_graph_module:_LazyGraphModule"
_OUTPUT_GRAPH = "torch._dynamo.output_graph:OutputGraph"
_DYNAMO_TRACER = "torch._dynamo.output_graph:SubgraphTracer"
_TRANSLATOR = "torch._dynamo.symbolic_convert:InstructionTranslatorBase"
_COMPILE = "torch._dynamo.convert_frame:_compile"
_EXPORT = "torch.export._trace:_export"
_FX_TRACE = "torch.fx._symbolic_trace:Tracer.trace"
_AOT = "torch._functorch._aot_autograd"
_BUILD_GUARDS = "torch._dynamo.guards:CheckFunctionManager.__init__"
_FIX_FLOATS = f"{_OUTPUT_GRAPH}.remove_tensorify_specialized_graphargs"
_COMPILE_FX = "torch._inductor.compile_fx"
_LOWERING = "torch._inductor.graph:GraphLowering"
_SCHEDULER = "torch._inductor.scheduler:Scheduler"
_COMPILED_GRAPH = "torch._inductor.output_code:CompiledFxGraph"
_ASYNC_COMPILE = "torch._inductor.async_compile:AsyncCompile"

# What several hooks share. A patch that is listed twice applies once.

_USER_FRAMES = (*fx.GENERATED_CODE, *dynamo.TRANSLATING, *autograd.BACKWARD)

_STAND_INS = (
    Patch("torch.utils._traceback:CapturedTraceback.extract", instead=stand_ins.extract),
    Patch("torch.utils._traceback:CapturedTraceback.format_all", instead=stand_ins.format_all),
)
_FX_NODES = (
    Patch(
        "torch.fx.proxy:TracerBase.create_node",
        before=fx_tracers.before_node,
        after=fx_tracers.after_node,
        failed=fx_tracers.after_failure,
    ),
    Patch(_FX_TRACE, before=derivatives.before_trace),
    Patch("torch.fx.traceback:format_stack", after=node_text.end_lines),
)
_INHERITANCE = (
    Patch(
        "torch.fx.node:Node.replace_all_uses_with",
        before=inheritance.before_replacing,
        after=inheritance.after_replacing,
    ),
    Patch(
        "torch.fx.node:Node.replace_input_with",
        before=inheritance.before_replacing_input,
        after=inheritance.after_replacing,
    ),
)
_RUN_TIME_ERRORS = Hook(
    (
        Patch("torch.fx.graph_module:traceback.walk_tb", before=run_time.note_handled_error),
        Patch(
            "torch.autograd.function",
            each=autograd.backward_methods,
            failed=backward.note_failed_backward,
        ),
        Patch(f"{_OUTPUT_GRAPH}.install_global_unsafe", after=run_time.watch_compiled_graph),
    ),
    (*_USER_FRAMES, *dynamo.RUNNING, *export.INPUT_CHECKS, *shapes.SYMBOLS),
)
_RECOMPILES = Hook(
    (
        Patch(f"{_OUTPUT_GRAPH}.call_user_compiler", before=versions.note_first_uses),
        Patch(
            f"{_SHAPE_ENV}.produce_guards_verbose",
            before=versions.before_printing_guards,
            after=versions.after_printing_guards,
        ),
        Patch(_BUILD_GUARDS, after=versions.after_building_guards),
        Patch(_FIX_FLOATS, before=float_guards.before_fixing, after=float_guards.after_fixing),
    ),
    (*guards.FAILURES, *compiles.OUTCOMES),
)
_MISSES = (
    Patch(
        "torch._dynamo.guards:get_guard_fail_reason",
        before=reasons.before_asking,
        after=reasons.after_asking,
    ),
    Patch("torch._dynamo.guards:GuardManagerWrapper.check_verbose", after=reasons.after_checking),
    Patch(_COMPILE, before=reasons.before_compile, outermost=True),
)

_SHAPES = Hook(
    (
        *(Patch(target, after=shape_env.capture_for_symbol) for target in _NEW_SYMBOLS),
        Patch(_NEW_ASSERT, after=shape_env.capture_for_assert),
        Patch(f"{_SHAPE_ENV}._get_stack_summary", instead=shape_env.capture_location),
        Patch("torch.export._unlift:_convert_guards_code_to_fn", after=input_guards.remember),
        *_STAND_INS,
    ),
    (*_USER_FRAMES, *shapes.STACKS, *export.GUARDS_AS_CODE, *tracebacks.CAPTURING),
)

_FX = Hook(
    (
        *_FX_NODES,
        Patch("torch.fx.graph:Graph.call_function", after=runtime_asserts.label_added_call),
        Patch(
            "torch._export.serde.serialize:GraphModuleDeserializer.deserialize",
            after=runtime_asserts.remember_loaded_checks,
        ),
        Patch(
            "torch.fx.experimental.proxy_tensor:fake_signature", after=fx.move_signature_into_torch
        ),
        *_SHAPES.patches,
    ),
    (*fx.TRACING, *shapes.ASSERT_NODES, *_SHAPES.assumptions),
)

_DYNAMO = Hook(
    (
        Patch(f"{_DYNAMO_TRACER}.create_node", after=dynamo_tracers.label),
        Patch(
            f"{_DYNAMO_TRACER}._maybe_preserve_original_meta",
            before=dynamo_tracers.remember_stack,
            after=dynamo_tracers.restore_stack,
        ),
        Patch("torch._guards:GuardsSet.add", after=stand_ins.capture_for_guard),
        *_STAND_INS,
        *_RECOMPILES.patches,
    ),
    (*_USER_FRAMES, *tracebacks.CAPTURING, *_RECOMPILES.assumptions),
)

_ERRORS = Hook(
    (
        Patch(f"{_SHAPE_ENV}._make_data_dependent_error", after=note_data_dependence),
        Patch(
            f"{_SHAPE_ENV}.produce_guards_verbose",
            before=front_ends.before_checking_constraints,
            failed=front_ends.note_violation,
        ),
        Patch(_COMPILE, before=front_ends.before_tracing, failed=front_ends.gather_notes),
        Patch(_EXPORT, before=front_ends.before_tracing, failed=front_ends.gather_notes),
        Patch(f"{_TRANSLATOR}.exception_handler", before=front_ends.remember_raise),
        Patch(
            "torch._dynamo.variables.higher_order_ops",
            each=dynamo.higher_order_calls,
            before=higher_order_ops.before_op,
            failed=higher_order_ops.note_failed_op,
        ),
        Patch(f"{_DYNAMO_TRACER}.create_node", after=higher_order_ops.after_node),
        Patch(
            "torch._dynamo.symbolic_convert:InliningInstructionTranslator.inline_call_",
            after=higher_order_ops.after_inlined_call,
            failed=higher_order_ops.after_failed_call,
        ),
        Patch(_FX_TRACE, after=leaks.remember_survivors),
        Patch(
            f"{_AOT}.graph_capture:_extract_tangent_source_stack_traces",
            after=backward.place_tangents,
            optional=True,
        ),
        Patch(
            f"{_AOT}.runtime_wrappers:AOTDispatchAutograd._raise_tangent_metadata_error",
            after=backward.note_wrong_tangent,
            optional=True,
        ),
        *_SHAPES.patches,
        *_RUN_TIME_ERRORS.patches,
        *_RECOMPILES.patches,
        *_MISSES,
    ),
    (
        *dynamo.ERRORS,
        *_RECOMPILES.assumptions,
        *fx.TRACING,
        *shapes.VIOLATIONS,
        *_SHAPES.assumptions,
        *_RUN_TIME_ERRORS.assumptions,
    ),
)

_SAVING = Hook(
    (
        Patch(f"{_GRAPH_MODULE}.__reduce__", after=pickling.add_stacks),
        Patch(f"{_GRAPH_MODULE}.__reduce_package__", after=pickling.add_stacks),
        Patch(f"{_LAZY_GRAPH_MODULE}.__reduce__", after=pickling.add_stacks),
        Patch(f"{_LAZY_GRAPH_MODULE}.__reduce_package__", after=pickling.add_stacks),
        Patch(
            "torch.fx.graph_module:_deserialize_graph_module",
            before=pickling.before_loading,
            after=pickling.after_loading,
        ),
        Patch(f"{_GRAPH_MODULE}.to_folder", after=folder.add_comments),
    ),
    (*fx.GENERATED_CODE, *fx.SAVING),
)

_PASSES = Hook(
    (
        *_INHERITANCE,
        Patch("torch.fx.subgraph_rewriter:_replace_pattern", after=fusion.after_replacing_pattern),
        Patch(
            "torch.ao.quantization.fx.fuse_handler:DefaultFuseHandler.fuse",
            after=fusion.after_fusing_modules,
            optional=True,
        ),
        # A lazy module does not recompile when it is built.
        Patch(f"{_GRAPH_MODULE}.__init__", after=subgraph_calls.label_subgraph_calls),
        Patch(f"{_GRAPH_MODULE}.recompile", after=subgraph_calls.label_subgraph_calls),
        Patch(f"{_GRAPH_MODULE}.__init__", after=serving.label_serving_nodes),
        Patch(f"{_GRAPH_MODULE}.recompile", after=serving.label_serving_nodes),
        Patch(
            "torch.export.unflatten:_ModuleFrame.run_from", after=subgraph_calls.label_module_call
        ),
        *_FX_NODES,
        *_RUN_TIME_ERRORS.patches,
    ),
    (*fx.TRACING, *export.UNFLATTENING, *_RUN_TIME_ERRORS.assumptions),
)

_INDUCTOR = Hook(
    (
        Patch(
            f"{_COMPILE_FX}:compile_fx",
            before=compiled.before_backend,
            after=compiled.after_backend,
        ),
        Patch(f"{_COMPILE_FX}:_compile_fx_inner", before=codegen.before_graph),
        Patch(
            "torch._inductor.pattern_matcher:ReplacementPatternEntry.replace_with_graph",
            before=fusion.before_replacing_match,
            after=fusion.after_replacing_match,
        ),
        Patch(
            "torch._inductor.pattern_matcher:LoweringPatternEntry.apply",
            before=fusion.before_lowering_match,
        ),
        Patch(f"{_LOWERING}.run_node", after=codegen.after_lowering),
        Patch(
            f"{_LOWERING}.codegen", before=codegen.before_generating, after=codegen.after_generating
        ),
        Patch(
            "torch._inductor.debug:set_kernel_post_grad_provenance_tracing",
            before=codegen.note_kernel,
        ),
        Patch(
            f"{_SCHEDULER}.codegen_extern_call",
            before=codegen.before_library_call,
            after=codegen.after_library_call,
        ),
        Patch(f"{_COMPILED_GRAPH}.post_compile", before=compiled.before_first_use),
        Patch(f"{_COMPILED_GRAPH}.__call__", failed=kernel_errors.note_failed_call),
        Patch(
            "torch._inductor:_aoti_compile_and_package_inner",
            before=kernel_errors.before_packaging,
            after=kernel_errors.after_packaging,
        ),
        Patch(
            "torch._inductor.package.package:load_package",
            after=kernel_errors.after_loading_package,
        ),
        Patch(
            "torch.export.pt2_archive._package:AOTICompiledModel.__call__",
            failed=kernel_errors.note_failed_package,
        ),
        *_INHERITANCE,
        *_SHAPES.patches,
    ),
    (*inductor.KERNELS, *compiles.OUTCOMES, *shapes.ASSERT_NODES, *_SHAPES.assumptions),
)

_ONNX = Hook(
    (
        Patch(
            f"{onnx.EXPORTER}:_handle_call_function_node_with_lowering",
            failed=onnx_export.note_unconverted,
        ),
        Patch(f"{onnx.EXPORTER}:export", failed=onnx_export.gather_notes),
        Patch(
            "onnx_ir._convenience:replace_nodes_and_values",
            before=onnx_export.before_replacing,
            optional=True,
        ),
        Patch(
            "onnxscript.utils.metadata_merger:MetadataMerger.copy_merged_metadata",
            after=onnx_export.after_rewriting,
            optional=True,
        ),
    ),
    onnx.EXPORTING,
)

_COMPILES = (
    Patch(
        _COMPILE,
        before=compile_events.before_compile,
        after=compile_events.after_compile,
        failed=compile_events.after_failed_compile,
    ),
    Patch(
        _EXPORT,
        before=compile_events.before_export,
        after=compile_events.after_export,
        failed=compile_events.after_export,
    ),
    Patch(
        "torch._dynamo.convert_frame:ConvertFrame.__call__",
        before=compile_events.before_converting_frame,
        after=compile_events.after_converting_frame,
        failed=compile_events.after_converting_frame,
    ),
    Patch(
        "torch._dynamo.guards:get_and_maybe_log_recompilation_reasons",
        after=compile_events.note_recompile,
        failed=compile_events.note_recompile,
    ),
    Patch(f"{_TRANSLATOR}.run", failed=compile_events.note_skipped_frame),
    # It is a method or a function, by release.
    Patch(f"{_TRANSLATOR}.log_graph_break", before=compile_events.note_break, optional=True),
    Patch(
        "torch._dynamo.symbolic_convert:log_graph_break",
        before=compile_events.note_break,
        optional=True,
    ),
    Patch(
        "torch._dynamo.metrics_context:MetricsContext.__enter__",
        before=compile_events.start_measuring,
    ),
    Patch(
        "torch._dynamo.metrics_context:MetricsContext.__exit__",
        after=compile_events.stop_measuring,  # An interrupt before it would leave torch's open.
    ),
)
# What the clock is charged to while each of these runs.
_TIMED: dict[str, Callback] = {
    f"{_TRANSLATOR}.run": timing.before_translating,
    f"{_OUTPUT_GRAPH}.compile_subgraph": timing.phase(None),
    f"{_OUTPUT_GRAPH}.call_user_compiler": timing.phase("backend"),
    "torch._functorch.aot_autograd:aot_module_simplified": timing.phase("aot_autograd"),
    f"{_COMPILE_FX}:compile_fx": timing.phase("inductor"),
    f"{_COMPILE_FX}:_recursive_joint_graph_passes": timing.phase("inductor"),
    f"{_COMPILE_FX}:_compile_fx_inner": timing.phase("inductor"),
    f"{_LOWERING}.run_node": timing.before_node,
    f"{_SCHEDULER}._codegen": timing.phase("codegen"),
    f"{_SCHEDULER}.flush": timing.phase(None),
    f"{_LOWERING}._compile_to_module_lines": timing.phase("kernel_compiler"),
    f"{_ASYNC_COMPILE}.cpp_pybinding": kernels.before_compiling,
    f"{_ASYNC_COMPILE}.triton": kernels.before_compiling,
    "torch._inductor.codecache:LambdaFuture.result": kernels.before_waiting,
    # The first kernel sets these off, and they serve all.
    "torch._inductor.cpp_builder:CppBuilder.build": kernels.before_building,
    "torch._inductor.cpu_vec_isa:VecISA.check_build": timing.phase("kernel_compiler"),
    "torch.fx.interpreter:Interpreter.run_node": timing.before_node,
}
_TIMES = (
    *(
        Patch(target, before=start, after=timing.resume, failed=timing.resume)
        for target, start in _TIMED.items()
    ),
    # Torch imports much of itself on first use, and the line that comes first is not slow for that.
    Patch(
        "importlib._bootstrap:_find_and_load",
        before=timing.phase(None),
        after=timing.resume,
        failed=timing.resume,
        optional=True,
    ),
    Patch(f"{_SCHEDULER}.enter_context", before=kernels.before_generating),
    Patch(f"{_ASYNC_COMPILE}._wait_futures", before=kernels.before_waiting_for_all),
    Patch(f"{_TRANSLATOR}.starts_line", before=timing.before_line),
    Patch("torch.fx.traceback:set_grad_fn_seq_nr", after=timing.after_derivative_starts),
    Patch("torch.fx.traceback:reset_grad_fn_seq_nr", after=timing.after_derivative_ends),
)

_RECORDER = Hook(
    (
        *(Patch(target, after=events.after_symbol) for target in _NEW_SYMBOLS),
        Patch(_NEW_ASSERT, after=events.after_assert),
        Patch(
            f"{_SHAPE_ENV}._evaluate_expr",
            before=shape_guards.before_evaluating,
            after=shape_guards.after_evaluating,
        ),
        *(
            Patch(
                target,
                before=shape_guards.hold,
                after=shape_guards.release,
                failed=shape_guards.release,
            )
            for target in (f"{_OUTPUT_GRAPH}.call_user_compiler", _FIX_FLOATS)
        ),
        Patch(
            _FX_TRACE,
            before=events.before_trace,
            after=events.after_trace,
            failed=events.after_trace,
        ),
        Patch(f"{_OUTPUT_GRAPH}.call_user_compiler", before=events.before_backend),
        Patch(_BUILD_GUARDS, after=events.after_building_guards),
        Patch(
            f"{_TRANSLATOR}.run",
            before=events.before_translating,
            failed=events.after_failed_translation,
        ),
        Patch(f"{_COMPILED_GRAPH}.post_compile", after=kernels.after_first_use),
        *_COMPILES,
        *_TIMES,
        *_MISSES,
    ),
    (*_USER_FRAMES, *dynamo.RECORDING, *shapes.SYMBOLS, *_RECOMPILES.assumptions),
)

TABLES = {
    "shapes": _SHAPES,
    "fx": _FX,
    "dynamo": _DYNAMO,
    "errors": _ERRORS,
    "saving": _SAVING,
    "passes": _PASSES,
    "inductor": _INDUCTOR,
    "onnx": _ONNX,
    "recorder": _RECORDER,
}
