"""What the tables share: the targets of several patches, and common assumptions."""

from .._internals import autograd, dynamo, fx, shapes

# What it takes to tell the user's frames at any moment.
USER_FRAMES = (*fx.GENERATED_CODE, *dynamo.TRANSLATING, *autograd.BACKWARD)

SHAPE_ENV = f"{shapes.MODULE}:ShapeEnv"
NEW_SYMBOLS = [f"{SHAPE_ENV}.create_unbacked_sym{kind}" for kind in ("int", "float", "bool")]
NEW_ASSERT = f"{shapes.MODULE}:RuntimeAssert.__init__"
GRAPH_MODULE = "torch.fx.graph_module:GraphModule"
LAZY_GRAPH_MODULE = "torch.fx._lazy_graph_module:_LazyGraphModule"
OUTPUT_GRAPH = "torch._dynamo.output_graph:OutputGraph"
DYNAMO_TRACER = "torch._dynamo.output_graph:SubgraphTracer"
TRANSLATOR = "torch._dynamo.symbolic_convert:InstructionTranslatorBase"
COMPILE = "torch._dynamo.convert_frame:_compile"
EXPORT = "torch.export._trace:_export"
FX_TRACE = "torch.fx._symbolic_trace:Tracer.trace"
AOT = "torch._functorch._aot_autograd"
BUILD_GUARDS = "torch._dynamo.guards:CheckFunctionManager.__init__"
FIX_FLOATS = f"{OUTPUT_GRAPH}.remove_tensorify_specialized_graphargs"
COMPILE_FX = "torch._inductor.compile_fx"
LOWERING = "torch._inductor.graph:GraphLowering"
SCHEDULER = "torch._inductor.scheduler:Scheduler"
COMPILED_GRAPH = "torch._inductor.output_code:CompiledFxGraph"
COMPILED_AHEAD_OF_TIME = "torch._inductor.output_code:CompiledAOTI"
WRAPPER = "torch._inductor.codegen.wrapper:PythonWrapperCodegen"
ASYNC_COMPILE = "torch._inductor.async_compile:AsyncCompile"
