"""A huge or wrong file is refused in one line, in a process with 1 GB of memory."""

import resource
import zipfile

import pytest

from fastframes.report._limits import MAX_BYTES
from support import FIXTURES, python

MEBIBYTE = 1 << 20


def sparse(start, size):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def empty_objects(start, mebibytes):
    yield start + b"["
    yield from [b"{}, " * (MEBIBYTE // 4)] * mebibytes
    yield b"{}]}"


def plain(start, mebibytes):
    return lambda path: path.write_bytes(b"".join(empty_objects(start, mebibytes)))


def archive(start, *sizes):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            for number, mebibytes in enumerate(sizes):
                with file.open(f"m/models/model{number}.json", "w") as member:
                    member.writelines(empty_objects(start, mebibytes))

    return write


def report_on(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    return python("-m", "fastframes", "report", path, preexec_fn=cap)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (sparse(b"", 3 << 30), "not a JSON report"),
        (sparse(b"PK", 3 << 30), "archive is damaged"),
        (sparse(b'{"format":"fastframes-report"', MAX_BYTES + 1), "limit is 256 MiB"),
        (lambda path: path.symlink_to("/dev/zero"), "not a JSON report"),
        (plain(b'{"traceEvents":', 100), "not a fastframes report"),
        (plain(b'{"format":"fastframes-report","findings":', 100), "not enough memory"),
        (archive(b'{"graph_module":', 300), "limit is 256 MiB"),
        (archive(b'{"graph_module":', 150, 150), "limit is 256 MiB"),
        (archive(b'{"other":', 100), "no exported program"),
        (archive(b'{"graph_module":', 100), "not enough memory"),
    ],
    ids=range(10),
)
def test_it_is_refused_in_one_line(tmp_path, write, cause):
    write(path := tmp_path / "file")
    result = report_on(path)
    path.unlink()
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_that_an_editor_saved_again_opens(tmp_path, encoding):
    text = (FIXTURES / "report.json").read_text()
    (tmp_path / "r.json").write_text("\r\n " + text, encoding=encoding)
    assert report_on(tmp_path / "r.json").stderr == report_on(FIXTURES / "report.json").stderr
