"""Reads the graphs of a saved ExportedProgram. They are JSON, and no pickle is loaded."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from .._findings import Finding, Report
from .._findings.node_text import parse_text
from .._findings.provenance import NO_KNOWN_LINE
from ._build import quoted_lines
from ._json_fields import describe_damage, expect
from ._limits import ReportError, check_size

NEWEST_SCHEMA = 8

_GRAPH_FILE = re.compile(r"(?:[^/]*/)?(?:models/[^/]+|serialized_exported_program)\.json")
_UNBACKED = re.compile(r"Symbol\('(z?uf?\d+)'")
_ASSERTED = re.compile(r"Runtime assertion failed for expression (.*) on node '\w+'")
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def load(path: Path) -> Report:
    findings: list[Finding] = []
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if _GRAPH_FILE.fullmatch(m.filename)]
            check_size(sum(member.file_size for member in members))
            programs = {member.filename: _parsed(archive, member) for member in members}
        if not any(programs.values()):
            raise ReportError("this archive holds no exported program")
        for filename, program in programs.items():
            if program:
                findings += _program(program, f"export {PurePosixPath(filename).stem}")
    except ReportError:
        raise
    except (*_ZIP_DAMAGE, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ReportError(f"the archive is damaged: {describe_damage(error)}") from None
    report = Report(path.name, findings)
    report.sources = quoted_lines(report)
    return report


def _parsed(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> dict[str, Any] | None:
    if member.compress_type not in _METHODS:  # The others unpack with no bound on memory.
        raise ReportError("it is compressed in a way that torch cannot load either")
    with archive.open(member) as file:
        data = file.read(member.file_size)  # No more than was checked, whatever it unpacks to.
    if not data.lstrip().startswith(b"{"):
        raise ValueError(f"{member.filename} is not a JSON object")
    is_program = b'"graph_module"' in data or b'"schema_version"' in data
    return expect(json.loads(data), dict) if is_program else None


def _program(program: dict[str, Any], title: str) -> Iterator[Finding]:
    if (major := program["schema_version"]["major"]) > NEWEST_SCHEMA:
        raise ReportError(
            f"export schema {major} needs a newer fastframes; this reads {NEWEST_SCHEMA}"
        )
    graph = program["graph_module"]["graph"]
    yield from _graph(graph, title, "", set())
    for guard in program.get("guards_code") or ():
        yield Finding(
            "guard", expect(guard, str), NO_KNOWN_LINE, "torch saves no line for a guard", title
        )


def _graph(graph: dict[str, Any], title: str, prefix: str, symbols: set[str]) -> Iterator[Finding]:
    values = {**graph["tensor_values"], **graph["sym_int_values"], **graph["sym_bool_values"]}
    values |= graph.get("sym_float_values", {})
    for node in graph["nodes"]:
        target = expect(node["target"], str).removeprefix("torch.ops.")
        where = parse_text(node["metadata"].get("stack_trace", ""))
        outputs = list(_names_in(node["outputs"]))
        name = node.get("name") or next(iter(outputs), target)
        arguments = [entry["arg"] for entry in node["inputs"]]
        call = f"{target}({', '.join(map(_argument_text, arguments))})"
        # A `getitem` is not saved as a node. Its name is that of one of these outputs.
        others = tuple(prefix + each for each in outputs if each != name)
        yield Finding("node", prefix + name, where, call, title, other_names=others)

        for symbol in _UNBACKED.findall(json.dumps([values.get(output) for output in outputs])):
            if symbol not in symbols:
                symbols.add(symbol)
                yield Finding("symbol", symbol, where.first(), graph=title)
        for argument in arguments:
            if asserted := _ASSERTED.fullmatch(argument.get("as_string", "")):
                yield Finding("assert", asserted[1], where.first(), graph=title)
            if body := argument.get("as_graph"):
                yield from _graph(body["graph"], title, f"{prefix}{body['name']}.", symbols)


def _names_in(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _names_in(item)
    elif isinstance(value, dict):
        name = value.get("name", value.get("as_name"))
        yield from [name] if isinstance(name, str) else _names_in(list(value.values()))


def _argument_text(argument: dict[str, Any]) -> str:
    if "as_none" in argument:
        return "None"
    names = [f"%{name}" for name in _names_in(argument)]
    return ", ".join(names or map(json.dumps, argument.values()))
