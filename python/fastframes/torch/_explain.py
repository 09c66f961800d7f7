"""Says in words where one node, symbol, guard or assert came from."""

import difflib
import re
from collections.abc import Iterator

from torch.fx import Node

from .._findings import CompileRecord, Finding
from .._findings.costs import by_phase
from .._findings.kinds import KINDS
from .._findings.names import without_graph_number
from .._findings.provenance import made_at
from . import _graphs
from ._internals import shapes
from ._notes import about_version, located
from ._onnx import torch_api as onnx_api
from ._origins import findings_in
from ._recorder.recording import Recording


class UnknownNameError(KeyError, ValueError):
    __str__ = ValueError.__str__  # KeyError's would quote the message.


def explain(obj: object, name: str | Node) -> str:
    """Where `name` was made, and each line that constrained it.

    `obj` is a recording, or anything that `origins` takes. `name` is a node's name, a symbol such
    as "u0", a `Dim`'s name, or a guard or assert as `origins` spells it; in a recording, also
    a compile's id, or a kernel's name as Inductor or a profiler spells it. An unknown name raises
    a KeyError that lists near ones.
    """
    if isinstance(name, Node):
        name = name.name
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if isinstance(obj, Recording):
        names = [n for each in obj._findings() for n in (each.name, *each.other_names)]
        bare = without_graph_number(name)
        # Where the graphs' numbers are known, a kernel of another graph is no answer.
        is_numbered = any(each != bare == without_graph_number(each) for each in names)
        parts = _in_recording(obj, name if is_numbered else bare) or _in_recording(obj, name)
        names += [each.id for each in obj.compiles]
    else:
        known = list(findings_in(obj))
        inputs = {} if onnx_api.is_onnx_program(obj) else _input_symbols(obj)
        parts = _about(name, known, inputs.get(name, []))
        names = [*(each.name for each in known), *inputs]
    if not parts:
        raise UnknownNameError(_unknown(name, names))
    return "\n".join(parts)


def _in_recording(recording: Recording, name: str) -> list[str]:
    """Explains a name for each graph that has it, since each numbers its nodes and symbols anew."""
    by_graph: dict[str, list[Finding]] = {}
    for finding in recording._findings():
        by_graph.setdefault(finding.graph, []).append(finding)
    parts = [part for each in recording._records() if each.id == name for part in _compile(each)]
    for graph, findings in by_graph.items():
        if about := _about(name, findings, []):
            parts += [f"In {graph}:", *about] if graph and len(by_graph) > 1 else about
    return parts


def _compile(made: CompileRecord) -> Iterator[str]:
    times = by_phase(made.costs)
    phases = ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in times.items())
    yield located(f"compile {made.id} of {made.function} was set off", made_at(made.call))
    yield from map(about_version, made.reasons)
    yield f"It took {sum(times.values()):.2f} s ({phases}), and its outcome is: {made.outcome}"
    if made.why:
        yield made.why


def _about(name: str, known: list[Finding], inputs: list[tuple[str, str]]) -> list[str]:
    matches = [each for each in known if name in (each.name, *each.other_names)]
    if not matches:  # It may be the short name of a subgraph's node.
        matches = [each for each in known if each.kind == "node" and each.name.endswith("." + name)]
    parts = [sentence for each in matches for sentence in _sentences(each, "was made")]
    parts += [f"symbol {symbol} stands for the input {source}" for symbol, source in inputs]
    symbols = {each.name for each in matches if each.kind == "symbol"}
    symbols |= {symbol for symbol, _ in inputs} or set(re.findall(r"^s\d+$", name))
    return list(dict.fromkeys([*parts, *_constraints_on(symbols, known)]))


def _sentences(finding: Finding, verb: str) -> list[str]:
    what = f"{KINDS[finding.kind].origin or finding.kind} {finding.name} {verb}"
    sentences = [located(what, part) for part in finding.where.parts()]
    if finding.kind != "kernel":
        return sentences
    sentences += [f"It is a {finding.phase} kernel.", finding.detail]
    return ["\n".join(filter(None, sentences))]


def _input_symbols(obj: object) -> dict[str, list[tuple[str, str]]]:
    """Lists (symbol, input) pairs under the symbol's name, and under that of its `Dim`."""
    by_name: dict[str, list[tuple[str, str]]] = {}
    for shape_env in _graphs.shape_envs_in(obj):
        for symbol, source, dim in shapes.input_symbols(shape_env):
            for name in {str(symbol), dim or str(symbol)}:
                by_name.setdefault(name, []).append((str(symbol), source))
    return by_name


def _constraints_on(symbols: set[str], known: list[Finding]) -> Iterator[str]:
    for each in known:
        is_constraint = KINDS[each.kind].origin in ("guard", "assert")
        if is_constraint and symbols & set(re.findall(r"\w+", each.name)):
            yield from _sentences(each, "constrained it")


def _unknown(name: str, names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    near = difflib.get_close_matches(name, names, n=5, cutoff=0.4) or names[:5]
    hint = f"near names: {', '.join(map(repr, near))}" if near else "it holds none"
    return f"no node, symbol, guard or assert is called {name!r}; {hint}"
