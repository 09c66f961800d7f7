"""Takes folders, and source text if asked, out of stacks."""

import ntpath
import os
import re
from pathlib import Path

from ._core import Frame, Stack

_IN_PACKAGES = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_QUOTED_FILE = re.compile(r'(?<=File ")[^"\n]*')


class Redactor:
    def __init__(self, relative_to: str | os.PathLike[str] | None, keep_source: bool) -> None:
        self._root = None if relative_to is None else Path(relative_to).absolute()
        self._keep_source = keep_source
        self._home = Path(os.path.expanduser("~"))
        self._home_in_text = re.compile(rf"(?<![\w.]){re.escape(str(self._home))}(?![\w-])")

    def path(self, filename: str) -> str:
        """Relative to the root or to site-packages; failing that, or with no root, a bare name."""
        if self._root is not None:
            if (
                not ntpath.isabs(filename)
                and "/" not in filename[:1]
                and not filename.startswith(("<", ".."))
            ):
                return filename
            if installed := _IN_PACKAGES.match(filename):
                return filename[installed.end() :]
            path = Path(filename)
            # From a root above it, a relative path would still spell out the home folder.
            above_home = self._root in self._home.parents and path.is_relative_to(self._home)
            root = self._home if above_home else self._root
            if path.is_relative_to(root):
                return path.relative_to(root).as_posix()
        return ntpath.basename(filename)  # It splits on both kinds of slash.

    def text(self, text: str) -> str:
        """For free text, where only quoted files and the home folder can be told."""
        text = _QUOTED_FILE.sub(lambda quoted: self.path(quoted[0]), text)
        return self._home_in_text.sub("~", text) if self._home.name else text

    def stack(self, stack: Stack) -> Stack:
        return Stack(
            Frame(
                self.path(frame.filename),
                frame.lineno,
                frame.name,
                frame.qualname,
                line=self.text(frame.line) if self._keep_source else "",
            )
            for frame in stack
        )
