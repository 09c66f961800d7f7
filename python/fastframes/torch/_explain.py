"""Says in words where one node, symbol, guard or assert came from."""

import difflib
import re
from collections.abc import Iterator

from torch.fx import Node

from .._core import Stack
from .._findings import Compile, Finding
from . import _graphs
from ._errors.notes import located
from ._internals import onnx, shapes
from ._origins import Origin, origins
from ._recorder.recording import Recording, origins_in
from ._stacks.node_text import stack_of, stacks_in


class UnknownNameError(KeyError, ValueError):
    __str__ = ValueError.__str__  # KeyError's would quote the message.


def explain(obj: object, name: str | Node) -> str:
    """Where `name` was made, and each line that constrained it.

    `obj` is a recording, or anything that `origins` takes. `name` is a node's name, a symbol such
    as "u0", a `Dim`'s name, or a guard or assert as `origins` spells it; in a recording, also
    a compile's id or a kernel's name. An unknown name raises a KeyError that lists near ones.
    """
    if isinstance(name, Node):
        name = name.name
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if isinstance(obj, Recording):
        parts, names = _in_recording(obj, name), [origin.name for origin in obj._all()]
        names += [each.id for each in obj.compiles]
    elif onnx.is_onnx_program(obj):
        bare = (node for node in onnx.nodes_in(obj) if not stacks_in(onnx.text_of(node)))
        known = origins(obj) + [Origin("node", node.name or "", Stack()) for node in bare]
        parts, names = _about(name, known, []), [origin.name for origin in known]
    else:
        known, inputs = origins(obj) + _stackless(obj), _input_symbols(obj)
        parts = _about(name, known, inputs.get(name, []))
        names = [*(origin.name for origin in known), *inputs]
    if not parts:
        raise UnknownNameError(_unknown(name, names))
    return "\n".join(parts)


def _in_recording(recording: Recording, name: str) -> list[str]:
    """Each compile, export and trace numbers its nodes and symbols anew."""
    by_graph: dict[str, list[Finding]] = {}
    for finding in recording._findings():
        by_graph.setdefault(finding.graph, []).append(finding)
    parts = [part for each in recording.compiles if each.id == name for part in _compile(each)]
    for graph, findings in by_graph.items():
        if about := _about(name, list(origins_in(findings)), []):
            parts += [f"In {graph}:", *about] if graph and len(by_graph) > 1 else about
            parts += {f.detail for f in findings if f[:2] == ("kernel", name) and f.detail}
    return parts


def _compile(made: Compile) -> Iterator[str]:
    phases = ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in made.phases.items())
    yield located(f"compile {made.id} of {made.function} was set off", made.stack)
    for reason in made.reasons:
        yield located(f"Version {reason.name}\nThat guard stands", reason.stack)
    yield f"It took {made.seconds:.2f} s ({phases}), and its outcome is: {made.outcome}"
    yield from filter(None, [made.why])


def _about(name: str, known: list[Origin], inputs: list[tuple[str, str]]) -> list[str]:
    matches = [origin for origin in known if origin.name == name] or [
        origin for origin in known if origin.kind == "node" and origin.name.endswith("." + name)
    ]
    parts = [located(f"{origin.kind} {origin.name} was made", origin.stack) for origin in matches]
    parts += [f"symbol {symbol} stands for the input {source}" for symbol, source in inputs]
    symbols = {origin.name for origin in matches if origin.kind == "symbol"}
    symbols |= {symbol for symbol, _ in inputs} or set(re.findall(r"^s\d+$", name))
    return list(dict.fromkeys([*parts, *_constraints_on(symbols, known)]))


def _stackless(obj: object) -> list[Origin]:
    nodes = _graphs.nodes_in(obj)
    return [Origin("node", name, Stack()) for name, node in nodes if not stack_of(node)]


def _input_symbols(obj: object) -> dict[str, list[tuple[str, str]]]:
    """(symbol, input) pairs, under the symbol's name and under its `Dim`'s."""
    by_name: dict[str, list[tuple[str, str]]] = {}
    for shape_env in _graphs.shape_envs_in(obj):
        for symbol, source, dim in shapes.input_symbols(shape_env):
            for name in {str(symbol), dim or str(symbol)}:
                by_name.setdefault(name, []).append((str(symbol), source))
    return by_name


def _constraints_on(symbols: set[str], known: list[Origin]) -> Iterator[str]:
    for origin in known:
        if origin.kind in ("guard", "assert") and symbols & set(re.findall(r"\w+", origin.name)):
            yield located(f"{origin.kind} {origin.name} constrained it", origin.stack)


def _unknown(name: str, names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    near = difflib.get_close_matches(name, names, n=5, cutoff=0.4) or names[:5]
    hint = f"near names: {', '.join(map(repr, near))}" if near else "it holds none"
    return f"no node, symbol, guard or assert is called {name!r}; {hint}"
