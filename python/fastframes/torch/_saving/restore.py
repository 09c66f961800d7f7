"""Puts saved stacks back on the graph that torch traces from a saved module's code.

The nodes get new names, but each is made while some line of that code runs, and the line shows
the old name.
"""

import ast
from collections.abc import Iterator
from types import FunctionType

from torch.fx import Graph, Node

from ..._core import extract
from .._internals import fx


class Restoration:
    def __init__(self, forward: FunctionType, texts: dict[str, str]) -> None:
        code, source = forward.__code__, _source_of(forward)
        self._filename = code.co_filename
        self._lines = source.split("\n")
        self._texts = texts
        self._made_on_line: dict[Node, int] = {}

        functions = (s for s in ast.parse(source).body if isinstance(s, ast.FunctionDef))
        self._function = next(f for f in functions if f.name == code.co_name)
        self._statements: dict[int, ast.stmt] = {}
        self._attributes: dict[str, ast.expr] = {}
        self._aliases: dict[str, str] = {}
        for statement in self._function.body:
            if self._statements.setdefault(statement.lineno, statement) is not statement:
                continue  # What follows the semicolon only frees or renames values.
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    if value is not None and _attribute_read(value):
                        self._attributes[name] = value
                    elif isinstance(value, ast.Name):
                        self._aliases.setdefault(value.id, name)

    def saw_node(self, node: Node, *args: object, **kwargs: object) -> None:
        frame = next((f for f in extract()[::-1] if f.filename == self._filename), None)
        # The returned values become nodes after the function has returned.
        last_line = self._function.body[-1].lineno
        self._made_on_line[node] = (frame.lineno or 0) if frame else last_line

    def apply(self, graph: Graph) -> None:
        placed: set[str] = set()
        for node in graph.nodes:
            text = self._texts.get(self._old_name(node, placed) or "")
            if text is None:
                node.meta.pop("stack_trace", None)
            else:
                node.meta["stack_trace"] = text

    def _old_name(self, node: Node, placed: set[str]) -> str | None:
        if node.op == "output":
            return "return"
        if node.op == "placeholder":
            argument = str(node.target).lstrip("*")
            return argument if argument in self._texts else self._aliases.get(argument)
        statement = self._statements.get(self._made_on_line.get(node, 0))
        if statement is None:
            return None
        own_name = fx.assigned_name(self._lines[statement.lineno - 1])
        if node.op != "get_attr" and node.target is not getattr:
            return own_name

        # Attributes become nodes where they are used, not on their own line.
        wanted = str(node.target if node.op == "get_attr" else node.args[1]).rpartition(".")[2]
        names = [own_name] if own_name in self._attributes else self._attributes_in(statement)
        for name in filter(None, names):
            # A proxy's attribute becomes a node once, and a constant at each use.
            key = f"{name}@{statement.lineno}" if node.op == "get_attr" else name
            value = self._attributes[name]
            read = (_attribute_read(value), _reads_module(value))
            if key not in placed and read == (wanted, node.op == "get_attr"):
                placed.add(key)
                return name
        return None

    def _attributes_in(self, code: ast.AST) -> Iterator[str]:
        """The variables that hold attributes, in the order that `code` evaluates them."""
        if (
            isinstance(code, ast.Name)
            and isinstance(code.ctx, ast.Load)
            and code.id in self._attributes
        ):
            yield from self._attributes_in(self._attributes[code.id])
            yield code.id
        for child in ast.iter_child_nodes(code):
            yield from self._attributes_in(child)


def _source_of(forward: FunctionType) -> str:
    """The saved `_code` will not do: in a package it may date from before the graph's last edit."""
    source = fx.generated_source(forward.__code__.co_filename)
    if source is None:
        importer, module_name = (forward.__globals__[key] for key in ("__loader__", "__name__"))
        source = importer.get_source(module_name)
    return source


def _attribute_read(value: ast.expr) -> str | None:
    match value:
        case ast.Attribute(attr=name):
            return name
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name))]):
            return name
    return None


def _reads_module(value: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) and part.id == "self" for part in ast.walk(value))
