"""Joins the page's modules into one script, since a page that is one file can import none."""

import re
from collections.abc import Callable, Iterator

_IMPORT = re.compile(r'^import (?:\{[^}]*\} from )?"\./([\w.]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def joined(main: str, source_of: Callable[[str], str]) -> str:
    """Puts each module after those that it imports. Their top-level names must all differ."""
    seen = set()

    def parts(name: str) -> Iterator[str]:
        if name not in seen:
            seen.add(name)
            source = source_of(name)
            for imported in _IMPORT.findall(source):
                yield from parts(imported)
            yield _EXPORT.sub("", _IMPORT.sub("", source))

    return "\n".join(parts(main))
