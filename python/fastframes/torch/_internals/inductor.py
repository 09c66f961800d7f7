"""Inductor: its buffers and their origins, the code that it generates, and its cache folder."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from torch.fx import Node

from .._reading import message_of
from .assumptions import assume

# Before that, Inductor tells of a generated kernel only under a setting that changes its code.
FIRST_RELEASE = "2.13"
KERNELS = (
    assume(
        "torch._inductor.ir:ComputedBuffer",
        *("class MutableBox", "class ExternKernel", "class AssertScalar", "def get_origin_node"),
        *("python_kernel_name", "origins"),
    ),
    assume("torch._inductor.scheduler:Scheduler", "mutation_real_name"),
    assume(
        "torch._inductor.graph:GraphLowering.codegen",
        "line_map",
        "name_to_buffer",
        "SubgraphLowering",
    ),
    assume("torch._inductor.output_code:CompiledFxGraph", "self.cache_key", "self.source_code"),
    assume("torch._inductor.codecache:write_atomic", "make_dirs"),
    assume("torch._inductor.runtime.runtime_utils:cache_dir"),
    assume("torch._inductor.codegen.common:CSEProxy", "index out of bounds"),
)
BUILDING = (
    assume("torch._inductor.cpp_builder:CppBuilder", "self._precompiling", "self._preprocessing"),
)
WAITING = (assume("torch._inductor.codecache:CodeCacheFuture"),)

WITHOUT_CACHE = "TORCHINDUCTOR_FORCE_DISABLE_CACHES=1"

_KERNEL_DEFINITION = re.compile(r"^(\w+) = async_compile\.", re.MULTILINE)
_LIBRARY_CALL = re.compile(r"^ +(?:\w+ = )?((?:extern_kernels|torch\.ops)\.[\w.]+)\(", re.MULTILINE)
# What these take as an index is checked inside the kernel.
_INDEXING = re.compile(r"index|gather|scatter|embedding|take")


def _ir() -> Any:
    return sys.modules["torch._inductor.ir"]


def _lowering() -> Any:
    return sys.modules["torch._inductor.virtualized"].V.graph


def _unboxed(value: object) -> Any:
    while isinstance(value, _ir().MutableBox):
        value = value.data
    return value


def is_body(lowering: object) -> bool:
    return isinstance(lowering, sys.modules["torch._inductor.graph"].SubgraphLowering)


def buffer_behind(value: object) -> str | None:
    """The name of the buffer that a lowered node is stored in. A view has none."""
    value = _unboxed(value)
    return value.name if isinstance(value, _ir().Buffer) else None


def is_left_to_a_library(value: object) -> bool:
    """Whether a node was lowered to the call of an external kernel."""
    if isinstance(value, list | tuple):
        return any(map(is_left_to_a_library, value))
    while isinstance(value, _ir().MutableBox | _ir().BaseView):
        value = value.data
    return value is None or isinstance(value, _ir().ExternKernel)


def operations_in(scheduled: Any) -> Iterator[Any]:
    """The scheduler's nodes, none of them fused. A Triton schedule also holds markers."""
    for item in scheduled if isinstance(scheduled, list | tuple) else [scheduled]:
        if hasattr(item, "scheduler"):
            yield from (each for each in item.get_nodes() if each.node is not None)


def is_generated(operation: Any) -> bool:
    return isinstance(operation.node, _ir().ComputedBuffer)


def origins_of(buffer: Any) -> list[Node]:
    """In order. They include nodes that were stored only after it was lowered.

    In the body of a higher-order op, Inductor adds the op and its inputs, which are left out.
    """
    origins = buffer.origins
    return sorted(list(filter(is_being_lowered, origins)) or origins)


def is_being_lowered(node: Node) -> bool:
    """Whether it is in the graph that Inductor is at, and not in one around that."""
    return node.graph is _lowering().module.graph


def buffers_read_by(operation: Any) -> set[str]:
    names = {read.name for read in operation.read_writes.reads}
    return names | {operation.scheduler.mutation_real_name.get(name, name) for name in names}


def lowered_to_library_calls(names: Iterable[str]) -> set[Node]:
    """The nodes for which an external kernel or a template has computed one of these buffers."""
    buffers = filter(None, map(_lowering().name_to_buffer.get, names))
    made = (each for each in buffers if not isinstance(each, _ir().ComputedBuffer))
    return {node for buffer in made for node in origins_of(buffer)[-1:]}


def draws_seeds(node: Node) -> bool:
    """One node draws them for all the random operations of a graph."""
    return str(node.target) == "prims.inductor_seeds.default"


def checks_an_index(node: Node) -> bool:
    return bool(_INDEXING.search(getattr(node.target, "__name__", "")))


def is_bad_index(error: BaseException) -> bool:
    return "index out of bounds" in message_of(error)


def assert_in(operation: Any) -> tuple[str, str] | None:
    """The message and the expression, if this is a runtime assert."""
    check = operation.node
    return (check.msg, str(check.scalar)) if isinstance(check, _ir().AssertScalar) else None


def failed_assert_in(error: BaseException) -> str:
    """The assert's own message. A C++ wrapper puts it into a sentence."""
    sentence = re.search(r"Expected (.*) but received ", message_of(error))
    return sentence[1] if sentence else message_of(error)


def shape_env_being_lowered() -> Any:
    return _lowering().sizevars.shape_env


def node_being_generated() -> Node | None:
    """While a kernel's code is written, the node whose buffer it is at."""
    virtualized = sys.modules.get("torch._inductor.virtualized")
    operation = virtualized and getattr(virtualized.V.kernel, "current_node", None)
    buffer = operation and operation.node
    return (
        (buffer.get_origin_node() or next(reversed(origins_of(buffer)), None)) if buffer else None
    )


def statements_in(generated: Any) -> Iterator[tuple[str, Node | None]]:
    """Each line of a Python wrapper, with the last node of the operation that it is for."""
    nodes = dict(getattr(generated, "line_map", ()))
    node = None
    for lineno, line in enumerate(getattr(generated, "value", "").split("\n"), start=1):
        statement = line.strip()
        # The map says where an operation starts. The last of a function ends with that function.
        node = None if statement.startswith(("def ", "return ")) else nodes.get(lineno, node)
        if statement and not statement.startswith(("#", "del ")):
            yield statement, node


def function_called_by(statement: str) -> str:
    """A C++ kernel is called by its name, and a Triton one by `name.run`."""
    return statement.partition("(")[0].rpartition(" = ")[2].removesuffix(".run")


def checks_a_result(statement: str) -> bool:
    return statement.startswith(("assert_size_stride(", "assert_alignment("))


def kernel_defined_by(line: str) -> str | None:
    definition = _KERNEL_DEFINITION.match(line)
    return definition[1] if definition else None


def kernel_names_in(compiled: Any) -> list[str]:
    code = compiled.source_code
    return [*_KERNEL_DEFINITION.findall(code), *_LIBRARY_CALL.findall(code)]


def code_key_of(compiled: Any) -> str:
    """A hash of the generated code, which is also the name of its file."""
    return str(compiled.cache_key)


def statement_of(compiled: Any, filename: str, lineno: int) -> str | None:
    """None for a line of any other file."""
    if Path(filename).stem != code_key_of(compiled):
        return None
    lines: list[str] = compiled.source_code.split("\n")
    return lines[lineno - 1].strip() if 0 < lineno <= len(lines) else None


def futures_in(module_globals: dict[str, object]) -> list[tuple[str, object]]:
    """The kernels of a generated module that are still being compiled, by name."""
    future = sys.modules["torch._inductor.codecache"].CodeCacheFuture
    return [(name, value) for name, value in module_globals.items() if isinstance(value, future)]


def builds_shared_header(builder: Any) -> bool:
    return bool(builder._precompiling or builder._preprocessing)


def uses_cache() -> bool:
    return not sys.modules["torch._inductor.config"].force_disable_caches


def cache_folder() -> Path:
    return Path(sys.modules["torch._inductor.runtime.runtime_utils"].cache_dir())


def write_atomically(path: Path, content: bytes) -> None:
    from torch._inductor.codecache import write_atomic

    write_atomic(str(path), content, make_dirs=True)
