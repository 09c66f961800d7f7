"""Reads wrapper code: the Python module that Inductor generates to call its kernels."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

from torch.fx import Node

from ..._internals.target import Target
from . import inductor

GENERATOR = Target("torch._inductor.codegen.wrapper:PythonWrapperCodegen")
STATEMENTS = (
    GENERATOR.containing("self.launcher_fn_name"),
    inductor.LOWERING.member("_compile_to_module_lines", ".line_map"),
)
SOURCE = inductor.COMPILED_GRAPH.member("__init__", "self.cache_key", "self.source_code")

_KERNEL_DEFINITION = re.compile(r"^(\w+) = async_compile\.", re.MULTILINE)
_LIBRARY_CALL = re.compile(r"^ +(?:\w+ = )?((?:extern_kernels|torch\.ops)\.[\w.]+)\(", re.MULTILINE)
_BUFFER = re.compile(r"\b\w*buf\d+\b")
# A generated kernel may have any name, and is known by its call, which has no result to assign.
# With a stream that is `name.run(` or `name.name(`. Without one it is `name(`, and has a number.
_GENERATED_LAUNCH = re.compile(r"(\w+)(?:\.run|\.\1|(?<=\d))\(")
_LIBRARY_FUNCTION = re.compile(r"(extern_kernels|torch\.ops|aten)\.|copy_$")
_ENDS_AN_OPERATION = re.compile(r"def |return |partition\d+_args = ")
# Inductor's own names for some variants of an operator.
_VARIANT = re.compile(r"^bias_(?=addmm$)|(?<=mm)_dtype$")


def statements_in(generated: Any, wrapper: Any) -> Iterator[tuple[str, Node | None]]:
    """Yields each statement of a wrapper's own function, with its operation's last FX node."""
    nodes = dict(getattr(generated, "line_map", ()))
    lines = [line.strip() for line in getattr(generated, "value", "").split("\n")]
    # The functions of its bodies and partitions stand before it.
    header = f"def {wrapper.launcher_fn_name}("
    start = max((n for n, line in enumerate(lines) if line.startswith(header)), default=len(lines))
    node = None
    for lineno, statement in enumerate(lines[start:], start=start + 1):
        # The map says only where an operation starts.
        node = None if _ENDS_AN_OPERATION.match(statement) else nodes.get(lineno, node)
        if statement and not statement.startswith(("#", "del ")):
            yield statement, node


def function_called_by(statement: str) -> str:
    """The kernel or other function that a statement calls. For a copy, that is the method."""
    function = statement.partition("(")[0].rpartition(" = ")[2]
    return generated_kernel_in(statement) or re.sub(r"^\w+\.(?=copy_$)", "", function)


def launcher_among(names: Sequence[str]) -> str:
    """The one of a kernel's names by which the wrapper code calls it."""
    return next((name for name in names if name.startswith("multi_kernel_")), names[0])


def operator_called_as(name: str) -> str | None:
    """The name that a profiler gives to the call of a library's kernel, such as "aten::mm"."""
    match name.removeprefix("torch.ops.").split("."):
        case ["copy_"]:
            return "aten::copy_"
        case ["extern_kernels", function]:
            return f"aten::{_VARIANT.sub('', function)}"
        case [namespace, function, *_]:
            return f"{namespace}::{function}"
    return None


def checks_a_result(statement: str) -> bool:
    return statement.startswith(("assert_size_stride(", "assert_alignment("))


def launches(statement: str) -> bool:
    """Whether a statement calls a generated kernel or an extern one."""
    is_extern = _LIBRARY_FUNCTION.match(function_called_by(statement))
    return bool(is_extern or generated_kernel_in(statement))


def generated_kernel_in(statement: str) -> str:
    launch = _GENERATED_LAUNCH.match(statement)
    return launch[1] if launch else ""


def does_work(statement: str) -> bool:
    """Whether a statement is more than an assert, alias or `del`, which follow any operation."""
    return "(" in statement and not statement.startswith(("assert", "del ", "return ", "#"))


def fillers_of_buffers(statements: dict[int, str]) -> dict[int, tuple[str, str]]:
    """Maps each allocation's line to the first and the last launch that write to its memory."""
    fillers: dict[int, tuple[str, str]] = {}
    allocations: dict[str, int] = {}  # By each name of the memory.
    unfilled: set[str] = set()
    for lineno, statement in statements.items():
        target, _, value = statement.partition(" = ")
        names = [name for name in _BUFFER.findall(value or statement) if name in allocations]
        if value.startswith("empty_strided"):
            allocations[target] = lineno
            unfilled.add(target)
        elif names and statement.endswith(("# reuse", "# alias")):
            allocations[target] = allocations[names[0]]
            unfilled.add(target)
        elif launches(statement):
            for name in unfilled.intersection(_BUFFER.findall(statement)):
                first, _ = fillers.get(allocations[name], (statement, ""))
                fillers[allocations[name]] = first, statement
                unfilled.remove(name)
    return fillers


def checks_for_nans(statement: str) -> bool:
    """Whether a statement is one that `config.nan_asserts` adds for an input or a result."""
    return bool(re.match(r"assert not \w+\.is(nan|inf)\(", statement))


def kernel_defined_by(line: str) -> str | None:
    definition = _KERNEL_DEFINITION.match(line)
    return definition[1] if definition else None


def kernel_names_in(compiled: Any) -> list[str]:
    code = getattr(compiled, "source_code", "")  # AOTInductor keeps none.
    return [*_KERNEL_DEFINITION.findall(code), *_LIBRARY_CALL.findall(code)]


def profiled_name(compiled: Any, graph_kwargs: Any, kernel: str) -> str:
    """What a C++ kernel is called under `enable_kernel_profile`. Empty for any other kernel.

    Code from a cache has the number that its graph had in the process that compiled it.
    """
    written = re.search(rf'"graph_(\d+)_{re.escape(kernel)}"', getattr(compiled, "source_code", ""))
    number = written[1] if written else graph_kwargs.get("graph_id")
    return f"graph_{number}_{kernel}" if kernel.startswith("cpp_") and number is not None else ""


def works_outside_partitions(compiled: Any) -> bool:
    """Whether the module's own function runs any kernel, or calls several partitions."""
    body = compiled.source_code.rpartition("def call(")[2].partition("\nrunner = ")[0]
    runs_kernels = ".item(" in body or any(launches(line.strip()) for line in body.split("\n"))
    return runs_kernels or body.count("self.partitions[") > 1


def running_graph(frames: Iterable[FrameType]) -> object | None:
    """The compiled graph that the innermost of these frames calls, or readies for a call."""
    module = sys.modules.get("torch._inductor.output_code")
    for frame in frames:
        is_method = frame.f_code.co_name in ("__call__", "post_compile")
        if module and is_method and frame.f_globals is vars(module):
            owner: object = frame.f_locals.get("self")
            return owner if isinstance(owner, module.CompiledFxGraph) else None
    return None
