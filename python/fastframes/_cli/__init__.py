"""The `fastframes` command."""

import argparse
import contextlib
import importlib.util
import re
import sys

from .._findings.kinds import limited_kinds
from ._outputs import Outputs, UsageError

_TAKE_A_VALUE = (
    "--html",
    "--json",
    "--speedscope",
    "--include",
    "--exclude",
    "--fail-on",
    "--min-compiles",
    "--profile-steps",
)


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    ours, program = _split(arguments) if arguments[:1] == ["run"] else (arguments, [])
    options = _parser().parse_args(ours)
    try:
        if options.command != "diff":
            _check_installed("rich")
        if options.html:
            _check_installed("jinja2", "pygments")
        if options.command == "run":
            from ._run import run

            return run(program, options)
        with contextlib.suppress(MemoryError):
            return _show_files(options)
        # Raised out here, where what filled the memory has been freed.
        raise UsageError(f"{', '.join(options.files)}: there is not enough memory to show this")
    except UsageError as error:
        error.show()
        return 2


def _show_files(options: argparse.Namespace) -> int:
    if options.command == "diff":
        from ._diff import diff

        return diff(options.files, options.html)
    from ._report import report

    return report(options.files, Outputs(options.json, options.html, options.speedscope), options)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Splits our arguments from the program's. argparse would take its `--html`, and drop `--`."""
    index = 1
    while index < len(arguments) and arguments[index].startswith("-"):
        if arguments[index] == "--":
            return arguments[:index], arguments[index + 1 :]
        if arguments[index].startswith("-m"):
            break
        index += 2 if arguments[index] in _TAKE_A_VALUE else 1
    return arguments[:index], arguments[index:]


def _check_installed(*packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise UsageError(
                f'{package} is missing: install fastframes with its "report" or "torch" extra'
            )


def _kinds(text: str) -> list[str]:
    names, known = [name.strip() for name in text.split(",")], limited_kinds().values()
    for name in names:
        if name not in known:
            message = f"unknown kind {name!r}; the kinds are {', '.join(known)}"
            raise argparse.ArgumentTypeError(message)
    return names


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _steps(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d*):(\d*)", text)
    start, stop = (int(match[1] or 0), int(match[2] or sys.maxsize)) if match else (0, 0)
    if start >= stop:
        raise argparse.ArgumentTypeError(f"{text!r} is no range of steps, such as 10:20")
    return start, stop


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fastframes", description="See what each line of a PyTorch model became."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        allow_abbrev=False,
        usage="%(prog)s [--html FILE] [--json FILE] [--speedscope FILE] "
        "[--include P] [--exclude P] [--redact] [--fail-on KINDS] [--min-compiles N] "
        "[--profile] [--profile-steps A:B] [--detect-anomaly] [--find-nans] [--keep-going] "
        "[--find-lost-gradients] [--no-children] "
        "(SCRIPT | -m MODULE) [ARG ...]",
        help="run a script, and report on all that it traces, exports or compiles",
        description="Run a script as python would, then print the report on standard error. "
        "It covers the Python processes that the script starts. "
        "Each rank writes FILE with .rankN before its suffix.",
    )
    report = commands.add_parser(
        "report",
        allow_abbrev=False,
        help="show a JSON report, a .pt2 archive or an .onnx file, or compare several",
    )
    report.add_argument("files", nargs="+", metavar="FILE", help="with several, where they differ")
    for command in (run, report):
        command.add_argument("--html", metavar="FILE", help="write a self-contained page")
        command.add_argument(
            "--json", metavar="FILE", help="write a report for `fastframes report`"
        )
        command.add_argument("--speedscope", metavar="FILE", help="write flame graphs of all costs")
        command.add_argument(
            "--redact", action="store_true", help="leave out folders and source text"
        )
        for flag, effect in (
            ("--include", "count as your code"),
            ("--exclude", "do not count as your code"),
        ):
            command.add_argument(
                flag,
                action="append",
                default=[],
                metavar="P",
                help=f"a package, module or folder: {effect}",
            )
    run.add_argument(
        "--fail-on",
        type=_kinds,
        action="extend",
        default=[],
        metavar="KINDS",
        help="exit with 1 if the script succeeds with any of: "
        + ",".join(limited_kinds().values()),
    )
    run.add_argument(
        "--min-compiles",
        type=_count,
        metavar="N",
        help="exit with 1 if fewer compiles succeed; with --fail-on for compiles, the default is 1",
    )
    run.add_argument("--no-children", action="store_true", help="watch no other process")
    run.add_argument("--profile", action="store_true", help="measure run time and memory by line")
    run.add_argument(
        "--profile-steps", type=_steps, metavar="A:B", help="profile only steps A to B - 1"
    )
    run.add_argument(
        "--detect-anomaly",
        action="store_true",
        help="name the forward line of an error in a backward pass",
    )
    run.add_argument(
        "--find-nans",
        action="store_true",
        help="stop when a NaN escapes, and name the line that made it",
    )
    run.add_argument(
        "--keep-going", action="store_true", help="like --find-nans, but warn and do not stop"
    )
    run.add_argument(
        "--find-lost-gradients",
        action="store_true",
        help="name the parameters that never get a gradient, and the line that cuts it off",
    )
    diff = commands.add_parser(
        "diff",
        help="compare the problems of two reports, such as recompiles or NaNs, and their profiles",
        description="Print what is new and what is gone. "
        "The status is 0 for no worse, 1 for worse, and 2 if it cannot tell.",
    )
    diff.add_argument("--html", metavar="FILE", help="also write a page with both sources")
    for name in ("OLD.json", "NEW.json"):
        diff.add_argument("files", action="append", metavar=name)
    return parser
