"""Checks what we assume of torch against its source, which needs no import."""

import functools
from pathlib import Path
from typing import NamedTuple

from . import files


class MissingInTorchError(Exception):
    pass


class Assumption(NamedTuple):
    """The module of `where`, which reads "module:function", holds that name and these texts."""

    where: str
    texts: tuple[str, ...] = ()

    def check(self) -> None:
        if problem := _problem_with(self):
            raise MissingInTorchError(problem)


def assume(where: str, *texts: str) -> Assumption:
    return Assumption(where, texts)


@functools.cache
def _problem_with(assumption: Assumption) -> str | None:
    module, _, path = assumption.where.partition(":")
    name = f"{module}.{path}".rstrip(".")
    source = _source_of(module)
    if source is None:
        # A frozen application ships torch without source. Its targets are checked on import.
        return f"{module} is missing" if _source_of("torch") else None
    if not all(part.encode() in source for part in path.split(".")):
        return f"{name} is missing"
    lost = next((text for text in assumption.texts if text.encode() not in source), None)
    return lost and f"{name} no longer has {lost!r}"


def _source_of(module: str) -> bytes | None:
    stem = Path(files.TORCH, *module.split(".")[1:])
    paths = (stem / "__init__.py", stem.with_suffix(".py"))
    return next((path.read_bytes() for path in paths if path.is_file()), None)
