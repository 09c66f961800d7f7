"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

_STREAM = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise the OSError that writing would, and leave everything as it is."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    if not is_device(target):
        with _draft_of(target) as draft:
            draft.touch(exist_ok=False)


def write_whole(path: str | os.PathLike[str], text: str) -> None:
    target, data = Path(path), text.encode("utf-8", "backslashreplace")
    if is_device(target):
        with target.open("ab") as stream:
            stream.write(data)
        return
    with _draft_of(target) as draft:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target.resolve())


def is_device(path: Path) -> bool:
    """Whether a path is a pipe, a device or an open stream, none of which may be replaced."""
    return path.exists() and (not path.is_file() or bool(_STREAM.fullmatch(path.as_posix())))


@contextlib.contextmanager
def _draft_of(target: Path) -> Iterator[Path]:
    """Gives a path for a temporary file beside `target`, and removes that file at the end."""
    draft = target.resolve().with_name(f".fastframes-{os.urandom(6).hex()}.tmp")
    try:
        yield draft
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
