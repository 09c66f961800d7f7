"""The syntax of the user's files."""

import ast
import functools
import linecache
import warnings


def statements_of(filename: str) -> list[ast.stmt]:
    """Empty if the file cannot be read or parsed."""
    return _parsed("".join(linecache.getlines(filename)))


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings():  # Python has warned of bad escapes once already.
            warnings.simplefilter("ignore")
            return ast.parse(source).body
    except (SyntaxError, ValueError):  # The file has changed since it ran.
        return []
