"""`fastframes run`."""

import argparse
import os
import site
import sys
import tempfile

from .._filter import FrameFilter
from ..report._build import torchrun_rank
from ._job import VARIABLE, Settings
from ._outputs import Outputs, UsageError
from ._program import Program, hide_our_frames
from ._session import Session, sessions


def run(arguments: list[str], options: argparse.Namespace) -> int:
    program, outputs = Program(arguments), Outputs(options.json, options.html, options.speedscope)
    outputs.for_rank(torchrun_rank()).check(inputs=[] if program.is_module else [program.name])
    if not options.no_children:
        _check_startup_file()
    launcher = os.path.abspath(sys.argv[0])
    program.prepare()
    try:
        frame_filter = FrameFilter(options.include, [*options.exclude, launcher])
    except ValueError as error:
        raise UsageError(str(error)) from None

    settings = Settings(
        title=program.name,
        script=program.script,
        include=list(frame_filter._include),
        exclude=list(frame_filter._exclude),
        outputs=outputs.as_texts(),
        profile=options.profile or options.profile_steps is not None,
        steps=options.profile_steps,
        detect_anomaly=options.detect_anomaly,
        find_nans=options.find_nans or options.keep_going or "nan" in options.fail_on,
        keep_going=options.keep_going or not options.find_nans,
        find_lost_gradients=options.find_lost_gradients or "lost_gradient" in options.fail_on,
        redact=options.redact,
        fail_on=options.fail_on,
        min_compiles=options.min_compiles,
        follows_children=not options.no_children,
        root=os.getpid(),
        folder=_new_folder(),
        outer_folder=_leave_outer_job(),
    )
    if settings.follows_children:
        os.environ[VARIABLE] = settings.as_variable()
    session = Session(settings, runs_script=True)
    session.begin()
    try:
        program.run()
    except BaseException as error:
        session.fail_with(error)
        if not isinstance(error, SystemExit):
            hide_our_frames()
        raise
    finally:
        session.after_script()
    return 0


def _check_startup_file() -> None:
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    if not any(os.path.exists(os.path.join(each, "fastframes.pth")) for each in folders):
        warning = "it is not installed in site-packages, so only forked children are watched"
        print(f"fastframes: {warning}", file=sys.stderr)


def _new_folder() -> str:
    known = tempfile.tempdir
    try:
        return tempfile.mkdtemp(prefix="fastframes-")
    except OSError as error:
        raise UsageError(f"cannot make a temporary folder: {error}") from None
    finally:
        tempfile.tempdir = known  # The script may yet set TMPDIR.


def _leave_outer_job() -> str:
    """If this command runs below another, takes over from that, and returns its folder."""
    outer = Settings.inherited()
    os.environ.pop(VARIABLE, None)
    if startup := sys.modules.get("_fastframes_startup"):
        startup.stop_waiting()
    for session in sessions:
        session.step_aside()
    return outer.folder if outer else ""
