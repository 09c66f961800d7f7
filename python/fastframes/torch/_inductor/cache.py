"""Keeps a source map beside Inductor's cache.

Lines go stale, so the file holds positions in the graph that the code was made from. A later
process that hits Inductor's cache has the same graph, with today's lines on it.
"""

import contextlib
import functools
import hashlib
import json
from pathlib import Path

import torch
from torch.fx import GraphModule, Node

from .. import _graphs
from .._internals import fx
from .._stacks.node_text import read
from .source_map import MapEntry
from .torch_api import inductor

_VERSION = 2


class GraphSnapshot:
    """A graph's structure and stacks when Inductor got it, under which entries are saved."""

    def __init__(self, module: GraphModule) -> None:
        nodes = {node: index for index, (_, node) in enumerate(_graphs.nodes_in(module))}
        self._texts = [
            None if node.op in fx.INPUT_AND_OUTPUT else node.stack_trace for node in nodes
        ]
        self._modules = list(map(fx.module_path_of, nodes))
        self._structure = digest(repr([_described(node, nodes) for node in nodes]))

    @functools.cached_property
    def _positions(self) -> dict[object, list[int]]:
        """The positions of the nodes, by the id of their text and by each stack in it."""
        positions: dict[object, list[int]] = {}
        for index, text in enumerate(self._texts):
            for key in (id(text), *read(text).stacks) if text else ():
                positions.setdefault(key, []).append(index)
        return positions

    def _groups(self, texts: tuple[str, ...]) -> list[list[int]] | None:
        """The positions of the nodes that have each text. None if a text is not in this graph."""
        keys: list[object] = []
        for text in texts:
            keys += [id(text)] if id(text) in self._positions else read(text).stacks
        if not all(key in self._positions for key in keys):
            return None
        return [self._positions[key] for key in keys]

    def _lines(self, groups: list[list[int]]) -> tuple[str, ...]:
        """Today's text for each group. Empty if a group's nodes now differ, as any may be meant."""
        texts = [[self._texts[index] for index in group] for group in groups]
        if any(len({read(text) for text in set(each)}) != 1 for each in texts):
            return ()
        return tuple(first for first, *_ in texts if first)

    def _path(self, code_key: str) -> Path:
        name = digest(f"{_VERSION} {self._structure} {code_key}")
        return inductor.cache_folder() / "fastframes" / name[:2] / name

    def save(self, code_key: str, entries: list[MapEntry]) -> None:
        """Writes the entries to the cache. If that fails, a later process says they are missing."""
        numbers: dict[tuple[int, ...], int] = {}
        groups = [self._groups(entry.texts) for entry in entries]
        if not inductor.uses_cache() or not any(groups):
            return
        rows, of_statements = [], []
        # A module may be renamed, so it too goes by the position of one of its nodes.
        positions = {path: index for index, path in enumerate(self._modules)}
        for entry, own in zip(entries, groups, strict=True):
            texts = [numbers.setdefault(tuple(group), len(numbers)) for group in own or ()]
            rows.append((entry.kind, entry.key, texts, entry.other_names, entry.shapes))
            modules = [positions[path] for path in entry.modules if path in positions]
            of_statements.append((modules, entry.kernel))
        text = json.dumps({"groups": list(numbers), "rows": rows, "of_statements": of_statements})
        with contextlib.suppress(OSError):
            inductor.write_atomically(self._path(code_key), f"{digest(text)}\n{text}".encode())

    def load(self, code_key: str) -> list[MapEntry] | None:
        try:
            checksum, _, text = self._path(code_key).read_text(errors="replace").partition("\n")
        except OSError:
            return None
        if checksum != digest(text):
            return None
        saved = json.loads(text)
        more = saved.get("of_statements") or [([], None)] * len(saved["rows"])
        return [
            MapEntry(
                kind,
                key,
                self._lines([saved["groups"][number] for number in numbers]),
                tuple(names),
                shapes,
                tuple(self._modules[position] for position in modules),
                kernel,
            )
            for (kind, key, numbers, names, shapes), (modules, kernel) in zip(
                saved["rows"], more, strict=True
            )
        ]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _described(node: Node, positions: dict[Node, int]) -> tuple[object, ...]:
    """Describes a node for the graph's digest, without any name that the user chose."""
    target = node.target
    if node.op == "call_function" and not fx.is_operator(target):
        target = getattr(target, "__name__", "")

    def constant(argument: object) -> object:
        if isinstance(argument, Node):
            return f"%{positions.get(argument)}"
        is_plain = argument is None or isinstance(argument, int | float | torch.dtype)
        return argument if is_plain else type(argument).__name__

    arguments = torch.fx.node.map_aggregate((node.args, node.kwargs), constant)  # type: ignore[arg-type]
    # Which inputs need gradients decides which lines the backward graph has.
    needs_gradient = node.op == "placeholder" and getattr(fx.value_of(node), "requires_grad", None)
    name = str(target) if node.op in ("call_function", "call_method") else ""
    return node.op, name, arguments, needs_gradient
