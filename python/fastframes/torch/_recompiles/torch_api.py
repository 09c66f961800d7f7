"""The guards of a cached version, and what torch says when one of them fails."""

import operator
import re
from collections.abc import Iterator
from traceback import FrameSummary
from types import FrameType
from typing import Any, Literal

import torch
from torch.fx import Graph, Node

from .._internals import dynamo, shapes
from .._internals.shapes import original_expression
from .._internals.target import Target

FAIL_REASON = Target("torch._dynamo.guards:get_guard_fail_reason")
CHECK_VERBOSE = Target("torch._dynamo.guards:GuardManagerWrapper.check_verbose")
FAILURES = (
    Target(
        "torch._dynamo.guards:get_guard_fail_reason_helper", "verbose_code_parts", "global_scope"
    ),
    Target(
        "torch._dynamo.guards:GuardManagerWrapper",
        "get_leaf_guards",
        "get_child_managers",
        "get_key_value_managers",
        "get_source",
    ),
)
PRINT_GUARDS = shapes.PRODUCE_GUARDS.containing('"verbose_python"', "def issue_guard(guard")
PRINT_EXPRESSION = Target(f"{shapes.MODULE}:ShapeGuardPythonPrinter.doprint")
VERSIONS = (
    *shapes.FIELDS,
    dynamo.OUTPUT_GRAPH.member("graphargs", '"grapharg"'),
    dynamo.OUTPUT_GRAPH.member("shape_env"),
)

# How much of a value each check looks at. They keep no state, so asking one changes nothing.
Reads = Literal["identity", "length", "keys", "tensor", "all"]
_CHECKS: dict[str, Reads] = {
    **dict.fromkeys(("ID_MATCH", "TYPE_MATCH", "DICT_LENGTH"), "identity"),
    **dict.fromkeys(("TRUE_MATCH", "FALSE_MATCH", "NONE_MATCH"), "identity"),
    "LENGTH_CHECK": "length",
    "DICT_CONTAINS": "keys",
    "TENSOR_MATCH": "tensor",
    "EQUALS_MATCH": "all",
}


def sourced_inputs(graph: Graph) -> Iterator[tuple[str, Node]]:
    """The inputs of Dynamo's graph, under names such as `L['x']`."""
    for node in graph.find_nodes(op="placeholder", sort=False):
        argument = node.meta.get("grapharg")
        if argument and (source := argument.source):
            yield source.name if isinstance(source.name, str) else source.name(), node


def verbose_shape_guards(produced: list[Any], kwargs: dict[str, Any]) -> list[str]:
    """The conditions in the result of `produce_guards_verbose`, each with its locations."""
    by_language = dict(zip(kwargs.get("langs", ()), produced, strict=False))
    return by_language["verbose_python"].exprs if "verbose_python" in by_language else []


def guard_being_printed(frame: FrameType) -> Any:
    """The ShapeGuard that `frame` is turning into code, if it is at one."""
    return frame.f_locals["guard"] if frame.f_code.co_name == "issue_guard" else None


def locations_of_fact(shape_env: Any, condition: str) -> list[Any]:
    """The locations behind a condition that restates an input size's fixed value or range."""
    source, equals, _ = condition.partition(" == ")
    if equals:
        return [shape_env.replacements_slocs.get(shape_env.source_to_var.get(source))]
    bounds = re.fullmatch(r"(-?[\d.][\d.e+-]* <= )?(.*?)( <= -?[\d.][\d.e+-]*)?", condition)
    symbol = shape_env.source_to_var.get(bounds[2]) if bounds else None
    ends = shape_env.var_to_range_sloc.get(shape_env.replacements.get(symbol, symbol))
    if not bounds or not ends:
        return []
    lower = [ends.lower] if bounds[1] else []
    upper = [ends.upper] if bounds[3] else []
    return lower + upper


def is_about_new_symbol(location: Any) -> bool:
    """Whether a location is for a rule of torch's own, and so is where a tensor is first seen."""
    return isinstance(location.framework_loc, str)


def failed_check(verdict: Any) -> tuple[list[str], list[FrameSummary]]:
    """The conditions and frames of the failed guard, from the result of `check_verbose`."""
    return list(verdict.verbose_code_parts), list(getattr(verdict, "user_stack", None) or ())


def names_of(manager: Any, f_locals: dict[str, Any]) -> dict[str, Any]:
    """What `L` and `G` stand for in a guard's code. A version whose object was freed has no `G`."""
    return {"L": f_locals, "G": (manager.global_scope or {}).get("G")}


def as_in_reason(code: str) -> str:
    """Spells code as torch's reasons do, with `x` for `L['x']`. See `strip_local_scope`."""
    return re.sub(r"""L\[\s*['"](.*?)['"]\s*\]""", r"\1", code)


def condition_in(reason_or_code: str) -> str:
    """The first line of a reason or of a guard's code, without its comment."""
    line = reason_or_code.partition("\n")[0]
    tokens = re.finditer(r"""(?<!\w)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|  # """, line)
    comment = next((token.start() for token in tokens if token[0] == "  # "), None)
    return line[:comment].strip()


def sizes_in(condition: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[LG]\[[^ ]*?\.(?:size|stride)\(\)\[\d+\]", condition)))


def changed_size_in(code: str) -> str | None:
    size = re.match(r"tensor '(.*?)' size mismatch at index (\d+)", code)
    return f"{size[1]}.size()[{size[2]}]" if size else None


def dtensor_checked_by(code: str, manager: Any) -> str | None:
    """Finds the DTensor whose layout a guard checks. The guard's code has only an address."""
    if not code.startswith("__dtensor_spec_"):
        return None
    if any(code in leaf.verbose_code_parts() for leaf in manager.get_leaf_guards()):
        return str(manager.get_source()).removesuffix("._spec")
    for _, child in children_of(manager):
        if dtensor := dtensor_checked_by(code, child):
            return dtensor
    return None


def checks_structure(check: Any) -> bool:
    """Whether a check is of a type, a length or a key, as opposed to a value."""
    kinds = ("TYPE_MATCH", "NONE_MATCH", "DICT_LENGTH", "DICT_CONTAINS", "LENGTH_CHECK")
    return type(check).__name__ in kinds


def guarded_lengths(output_graph: Any) -> tuple[list[str], dict[str, Any]]:
    """The sources whose length or keys are guarded, and what `L` and `G` stand for in them."""
    checks = ("SEQUENCE_LENGTH", "DICT_KEYS_MATCH")
    sources = [guard.name for guard in output_graph.guards if guard.create_fn_name() in checks]
    return sources, {"L": output_graph.local_scope, "G": output_graph.global_scope}


def pinned_sizes(shape_env: Any) -> dict[str, Any]:
    """Where each input's size was made equal to a number or to another size."""
    locations = shape_env.replacements_slocs
    if not locations:
        return {}
    sources = shape_env.source_to_var.items()
    return {source: locations[symbol] for source, symbol in sources if symbol in locations}


def dynamic_sources(shape_env: Any) -> frozenset[str]:
    """Those whose symbols have not been fixed since."""
    symbols = shape_env.source_to_var.items()
    return frozenset(s for s, x in symbols if shape_env.replacements.get(x, x).free_symbols)


def expected_of_tensor(check: Any) -> dict[str, str]:
    """What a `TENSOR_MATCH` wants, as `get_tensor_guard_code_part` wrote it."""
    code = "".join(check.verbose_code_parts()[:1]) if type(check).__name__ == "TENSOR_MATCH" else ""
    wanted = re.search(
        r"(?P<dtype>torch\.\w+), device=\S+ requires_grad=(?P<requires_grad>\w+), "
        r"size=\[(?P<size>.*?)\], stride=\[(?P<stride>.*?)\]",
        code,
    )
    return wanted.groupdict() if wanted else {}


def number_wanted_by(check: Any) -> object:
    """The number that an `EQUALS_MATCH` wants, or None."""
    code = condition_in("".join(check.verbose_code_parts()[:1]))
    number = re.search(r" == (-?\d+(\.\d*)?(e[+-]?\d+)?)$", code)
    if number is None or type(check).__name__ != "EQUALS_MATCH":
        return None
    return float(number[1]) if number[2] or number[3] else int(number[1])


def tensor_and_dimension(source: str) -> tuple[str, int | None]:
    """Splits a source such as `L['x'].size()[0]`. That of an int has no dimension."""
    size = re.fullmatch(r"(.*)\.size\(\)\[(\d+)\]", source)
    return (size[1], int(size[2])) if size else (source, None)


def layout_of(value: Any) -> dict[str, tuple[int, ...]]:
    """A plain tensor's "size" and "stride". Empty for a subclass, which may compute its own."""
    if type(value) is not torch.Tensor and type(value) is not torch.nn.Parameter:
        return {}
    with torch._C.DisableTorchFunction():
        if value.is_nested or value.layout != torch.strided:
            return {}
        return {"size": tuple(value.shape), "stride": torch.Tensor.stride(value)}


def facts_of_tensor(value: Any) -> dict[str, str]:
    """Describes a plain tensor as `expected_of_tensor` does. No torch function mode sees that."""
    if not (layout := layout_of(value)):
        return {}
    with torch._C.DisableTorchFunction():
        facts = {"dtype": str(value.dtype), "requires_grad": str(value.requires_grad)}
    return facts | {key: ", ".join(map(str, numbers)) for key, numbers in layout.items()}


def without_remark(condition: str) -> str:
    """Drops the ", type=<...>" that torch appends to some conditions, so that they parse."""
    return re.sub(r", type=<.*", "", condition)


def is_helper(function: str) -> bool:
    """Whether a function in a guard's code is one of Dynamo's checks on its first argument."""
    return function.startswith("___check_")


def hint_in(reason: str) -> str:
    hint = re.search(r" \(HINT: .*\)$", reason.partition("\nUser stack trace:")[0])
    return hint[0] if hint and hint[0] not in condition_in(reason) else ""


def changed_tensor_in(code: str) -> str | None:
    tensor = re.match(r"(?:tensor|expected type of) '(.*?)' (?!\])", code)
    return tensor[1] if tensor else None


def is_other_backend(reason: str) -> bool:
    return "BACKEND_MATCH failure" in reason


def checks_of(manager: Any) -> list[tuple[Reads, Any]]:
    """Lists the checks on a manager's own value. Each takes a value and says whether it fits."""
    leaves = ((type(leaf).__name__, leaf) for leaf in manager.get_leaf_guards())
    return [(_CHECKS[name], leaf) for name, leaf in leaves if name in _CHECKS]


def checks_of_state(root: Any) -> list[Any]:
    return [leaf for leaf in root.get_leaf_guards() if type(leaf).__name__ == "GLOBAL_STATE"]


def children_of(manager: Any) -> Iterator[tuple[str, Any]]:
    """The managers of a value's parts, each with the code that gives that part."""
    children = list(manager.get_child_managers())
    if hasattr(manager, "get_key_value_managers"):  # Only a dictionary's manager has it.
        for key_and_value in manager.get_key_value_managers().values():
            children += key_and_value
    for child in children:
        if child is not None:
            yield child.get_source(), child


def float_inputs(output_graph: Any) -> dict[Any, Node]:
    """Maps the symbol of each dynamic float to the node that takes it out of its tensor."""
    nodes = output_graph.graph.find_nodes(op="call_method", target="item", sort=False)
    values = ((node.meta.get("example_value"), node) for node in nodes)
    return {
        original_expression(value): node
        for value, node in values
        if isinstance(value, torch.SymFloat)
    }


def floats_used_like_tensors(output_graph: Any) -> dict[str, int]:
    """The floats that a tensor could replace in this graph: by source, how many lines use each."""
    shape_env, sources = output_graph.shape_env, dict(sourced_inputs(output_graph.graph))
    tested = {symbol for guard in shape_env.guards for symbol in guard.expr.free_symbols}
    plain = {
        item.args[0]: len({user.meta.get("stack_trace") for user in item.users})
        for symbol, item in float_inputs(output_graph).items()
        if symbol not in tested and all(_is_arithmetic(user, item) for user in item.users)
    }
    return {
        re.sub(r"^___as_tensor\((.*)\)$", r"\1", source): plain[node]
        for source, node in sources.items()
        if node in plain
    }


def _is_arithmetic(node: Node, number: Node) -> bool:
    """Whether a node only combines a number with a tensor whose type no 0-d tensor would change."""
    others: list[Any] = [
        each.meta.get("example_value") for each in node.all_input_nodes if each is not number
    ]
    return (
        node.target in (operator.add, operator.sub, operator.mul)
        and [getattr(each, "dtype", None) for each in others] in ([torch.float32], [torch.float64])
        and others[0].dim() > 0
    )
