"""Helpers for all tests."""

import os
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import fastframes

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
PACKAGE = os.path.dirname(fastframes.__file__)
FAULT = "Torch goes on unharmed"


def both():
    """Our stack and the standard library's text, for the caller's frame."""
    return fastframes.extract(1), traceback.format_list(traceback.extract_stack(sys._getframe(1)))


def lines(stack):
    return [frame.line for frame in stack]


def notes(error):
    """The notes of an exception; Python 3.10 has them in the message."""
    if sys.version_info >= (3, 11):
        return "\n".join(getattr(error, "__notes__", []))
    return "\n".join(note for note in getattr(error, "_origin_notes", []) if note in str(error))


def hide(*packages):
    """Code that makes these packages look as if they were not installed."""
    return f"import sys\nsys.modules.update(dict.fromkeys({packages!r}))\n"


def python(*args, env=None, **kwargs):
    result = subprocess.run(
        [sys.executable, *map(str, args)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=300,
        check=False,
        **kwargs,
    )
    assert FAULT not in result.stderr, result.stderr
    return result


def run_code(code, prelude="", **kwargs):
    """Run code in a new interpreter, and return what it printed."""
    result = python("-c", prelude + textwrap.dedent(code), **kwargs)
    assert result.returncode == 0, result.stderr
    return result.stdout


def last_lines(error):
    """For each note of an exception, its first line of prose and its last line of source."""
    texts = [note.split("\n") for note in error._origin_notes]
    return [(text[0], [t.strip() for t in text if t.startswith("    ")][-1:]) for text in texts]


def marks(error):
    """For each note of an exception, the comment on its last line of source, or None."""
    return [source[0].rpartition("# ")[2] if source else None for _, source in last_lines(error)]
