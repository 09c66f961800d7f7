"""The JSON report as text. docs/formats.md describes the format."""

import json

from .._findings import Report
from ._json_fields import describe_damage
from ._json_reader import report_in
from ._json_writer import FORMAT, VERSION, document_of
from ._limits import ReportError
from ._upgrade import upgraded


def dumps(report: Report) -> str:
    return json.dumps(document_of(report), separators=(",", ":")) + "\n"


def check_start(data: bytes) -> None:
    """Refuses a file of another kind by its first bytes, however large it is."""
    if not _decoded(data[:4096]).lstrip().startswith("{"):
        raise ReportError("not a JSON report, a .pt2 archive or a file named .onnx")


def _decoded(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def loads(data: bytes) -> Report:
    check_start(data)
    document = None
    try:
        if FORMAT in _decoded(data):  # Or else a long parse would only tell us the same.
            document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ReportError(f"the report is damaged: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ReportError("this JSON is not a fastframes report")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ReportError(
            f"format version {version} needs a newer fastframes; this reads {VERSION}"
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError(f"unknown format version {version!r}")
        return report_in(upgraded(document))
    except (LookupError, TypeError, ValueError) as error:
        raise ReportError(f"the report is damaged: {describe_damage(error)}") from None
