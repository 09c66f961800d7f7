"""Reads traceback text back into frames."""

import re

from ._core import NO_SOURCE, Frame, Stack

MAX_REPEATED_FRAMES = 1_000_000

_HEADER = re.compile(r'File "(.*)", line (\d{1,9}|None)(?:, in (.*))?', re.ASCII | re.DOTALL)
_REPEAT = re.compile(r"\[Previous line repeated (\d+) more times?\]", re.ASCII)
_NEW_TRACEBACK = "Traceback (most recent call last):"


def parse(text: str) -> Stack:
    """Read a stack from traceback text, such as `node.stack_trace`.

    Text before the first frame and after the last is ignored, and of chained tracebacks the last
    one counts. No file is read. Raises ValueError for text that is not a traceback, or whose
    "Previous line repeated" markers add up to more than a million frames.
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}")
    parser = _Parser()
    for number, line in enumerate(text.split("\n"), start=1):
        try:
            parser.feed(line)
        except ValueError as error:
            raise ValueError(f"cannot parse line {number}, {line[:80]!r}: {error}") from None
    if not parser.frames and text.strip():
        raise ValueError(f"""no 'File "...", line N, in name' line in {text[:80]!r}""")
    return Stack(parser.frames)


class _Parser:
    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.repeated = 0
        self.header_indent = 0
        self.expects_source = False
        self.ended = False

    def feed(self, line: str) -> None:
        content = line.strip()
        indent = len(line) - len(line.lstrip())
        expects_source, self.expects_source = self.expects_source, False
        if not content:
            return
        # FX strips its text, so the first header may have lost its two spaces.
        nested = self.frames and not self.ended and indent >= max(self.header_indent, 2) + 2
        if not nested and self._feed_structure(content, indent):
            return
        if indent <= self.header_indent:
            self.ended = bool(self.frames)
        elif expects_source and content != NO_SOURCE:
            last = self.frames[-1]
            self.frames[-1] = Frame(last.filename, last.lineno, last.name, line=content)

    def _feed_structure(self, content: str, indent: int) -> bool:
        if content == _NEW_TRACEBACK:
            self.frames, self.ended = [], False
        elif content.startswith('File "'):
            self._add_frame(content, indent)
        elif repeat := _REPEAT.fullmatch(content):
            self._repeat(repeat[1])
        else:
            return False
        return True

    def _add_frame(self, content: str, indent: int) -> None:
        header = _HEADER.fullmatch(content)
        if not header:
            raise ValueError("""expected 'File "...", line N, in name'""")
        if self.ended:
            raise ValueError("other text stands between this frame and the one before")
        filename, lineno, name = header.groups()
        line_number = None if lineno == "None" else int(lineno)
        self.frames.append(Frame(filename, line_number, name or "<unknown>", line=""))
        self.header_indent, self.expects_source = indent, True

    def _repeat(self, digits: str) -> None:
        if not self.frames:
            raise ValueError("there is no frame to repeat")
        count = int(digits) if len(digits) < 10 else MAX_REPEATED_FRAMES + 1
        self.repeated += count
        if self.repeated > MAX_REPEATED_FRAMES:
            raise ValueError(f"the limit is {MAX_REPEATED_FRAMES:,} repeated frames")
        self.frames += [self.frames[-1]] * count
