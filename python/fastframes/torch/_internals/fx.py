"""FX: its graphs, its nodes, and the code that it generates."""

import operator
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Interpreter, Node, graph_module

from .target import Target

# The sources of modules that call one another, such as "L['self'].layers.0", the outermost first.
# It is empty at the compiled function's own level.
ModulePath = tuple[str, ...]

GRAPH_MODULE = Target("torch.fx.graph_module:GraphModule")
RECOMPILE = GRAPH_MODULE.member("recompile")
TRACE = Target("torch.fx._symbolic_trace:Tracer.trace")
FORMAT_STACK = Target("torch.fx.traceback:format_stack")
GRAPH = Target("torch.fx.graph:Graph")
UNLIFT = Target("torch.export._unlift:_unlift_exported_program_lifted_states")
NODE = Target("torch.fx.node:Node")
INTERPRETER = Target("torch.fx.interpreter:Interpreter")
GENERATED_CODE = (
    RECOMPILE.containing("self._graph", "self._code"),
    Target("torch.fx.graph_module:_loader"),
    INTERPRETER.member("run", "for node in "),
)

# Export's verifier refuses a stack on these (`_verify_stack_trace`).
INPUT_AND_OUTPUT = ("placeholder", "output")
# Like `all_input_nodes`, without the call and the copy.
inputs_of: Callable[[Node], Iterable[Node]] = operator.attrgetter("_input_nodes")
INTERPRETER_RUN = Interpreter.run.__code__
_SIZE = torch.ops.aten.sym_size.int

# `CodeGen._gen_python_code` writes `name = ...`, `name : type = ...` or `x += y;  name = x`.
_ASSIGNMENT = re.compile(r"(?:^\s*|;  )(\w+)(?: : [^=]+)? = ")


def is_make_fx_tracer(tracer: object) -> bool:
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return isinstance(tracer, getattr(module, "PythonKeyTracer", ()))


def set_tracer_class(holder: Graph | GraphModule, tracer_class: Any) -> None:
    holder._tracer_cls = tracer_class


def reads_inner_tensor(node: Node) -> bool:
    """Whether a node is one of those with which export takes a tensor subclass apart."""
    target: Any = node.target
    return is_operator(target) and target._opname == "access_subclass_inner_tensor"


def reads_size(node: Node) -> bool:
    return node.target is _SIZE


def value_of(node: Node) -> Any:
    """The fake value that `make_fx` or Dynamo computed for a node."""
    return node.meta.get("val", node.meta.get("example_value"))


def graph_of(module: object) -> Graph | None:
    # Not getattr: tracers intercept it, and it would make a lazy module recompile.
    attributes = getattr(module, "__dict__", {})
    graph = attributes.get("_graph", attributes.get("graph"))
    return graph if isinstance(graph, Graph) else None


def delegated_module(module: object) -> GraphModule | None:
    """The graph that one of ExecuTorch's `LoweredBackendModule`s was made from."""
    program = getattr(module, "__dict__", {}).get("_original_exported_program")
    return program.graph_module if isinstance(program, torch.export.ExportedProgram) else None


def submodule(module: object, path: Any) -> object:
    for name in path.split("."):
        module = getattr(module, "_modules", {}).get(name)
    return module


def is_operator(target: object) -> bool:
    return issubclass(type(target), torch._ops.OpOverload)


def generated_source(filename: str) -> str | None:
    return graph_module._loader.get_source(filename)


def code_of(module: object) -> str | None:
    """The source of a module's `forward`, as of its last `recompile`."""
    return vars(module).get("_code")


def assigned_name(line: str) -> str | None:
    """The name of the node that a line of generated code computes."""
    assignment = _ASSIGNMENT.search(line)
    return assignment[1] if assignment else None


def calls_shared_body(node: Node) -> bool:
    """Whether a node is the call of a `nested_compile_region`."""
    return getattr(node.target, "__name__", None) == "invoke_subgraph"


def calls_input_guards(node: Node) -> bool:
    return node.op == "call_module" and node.target == "_guards_fn"


def module_path_of(node: Node) -> ModulePath:
    """The modules that Dynamo was in for a node, or for its forward node."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return tuple(str(source) for source, *_ in modules.values())
