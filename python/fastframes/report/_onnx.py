"""Reads the nodes of an ONNX file. External weights are not opened."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._findings import Finding, Report
from .._findings.node_text import ONNX_KEY, parse_text
from ._build import quoted_lines
from ._limits import ReportError

MAX_BYTES = 2 << 30  # Protobuf's own limit.


def load(path: Path) -> Report:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ModuleNotFoundError:
        raise ReportError('reading ONNX needs the "onnx" extra: pip install onnx') from None
    if path.stat().st_size > MAX_BYTES:
        raise ReportError(f"it is too large for an ONNX file: the limit is {MAX_BYTES >> 30} GiB")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, UnicodeDecodeError):
        raise ReportError("it is damaged, or is not an ONNX file") from None
    if not model.HasField("graph"):
        raise ReportError("it holds no ONNX graph")
    findings = list(_nodes(model.graph.node, f"onnx {path.stem}"))
    for function in model.functions:
        findings += _nodes(function.node, f"onnx function {_text(function.name)}")
    report = Report(path.name, findings)
    report.sources = quoted_lines(report)
    return report


def _text(field: str | bytes) -> str:
    """Decodes a field, since protobuf hands over as bytes a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _nodes(nodes: Iterable[Any], title: str) -> Iterator[Finding]:
    for node in nodes:
        text = next((entry.value for entry in node.metadata_props if entry.key == ONNX_KEY), "")
        call = f"{_text(node.op_type)}({', '.join(f'%{_text(name)}' for name in node.input)})"
        name = _text(node.name or node.op_type)
        outputs = tuple(filter(None, map(_text, node.output)))
        yield Finding("node", name, parse_text(_text(text)), call, title, other_names=outputs)
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from _nodes(graph.node, title)
