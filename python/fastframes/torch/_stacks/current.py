"""The stack at this moment, with the user's frames that its indirect frames stand for.

An indirect frame runs the user's code for them: Dynamo's translator, an `fx.Interpreter`, or the
code that FX generated.
"""

import functools
from collections.abc import Iterable, Sequence

from ..._core import INDIRECT, USER, Frame, Stack, extract
from ..._filter import GENERATED_BY_FX, FrameFilter, Verdicts
from .. import _settings
from .._internals import files, fx
from . import dynamo_frames, source_map
from .node_text import stack_of


def full_frames(skip: int) -> list[Frame]:
    """Every frame from the caller's outwards, torch's too. Frames hold no code."""
    return _expanded(list(extract(skip + 1)), _settings.frame_filter)


def user_stack(full: Iterable[Frame] | None = None) -> Stack:
    """The user's frames inside the outermost trace, or else the line that started it.

    They are taken from an earlier `full_frames`, or by default from the running code.
    """
    stack = Stack(full_frames(1) if full is None else full)
    root = next((index for index, frame in enumerate(stack) if fx.starts_trace(frame)), None)
    if root is None:
        return stack.filter(_settings.frame_filter)
    inside = stack[root:].filter(_settings.frame_filter)
    return inside or stack.filter(_settings.frame_filter)[-1:]


def user_frames(frames: Sequence[Frame], frame_filter: FrameFilter | None = None) -> list[Frame]:
    """The user's among `frames`, and behind them. They must be running, or Dynamo's of now."""
    frame_filter = frame_filter or _settings.frame_filter
    return list(Stack(_expanded(frames, frame_filter)).filter(frame_filter))


def calling_line() -> Stack:
    """The innermost of the user's frames that really run."""
    return Stack(extract().filter(_settings.frame_filter)[-1:])


@functools.lru_cache(maxsize=16)
def verdicts_for(frame_filter: FrameFilter) -> Verdicts:
    """The filter's verdicts, but INDIRECT for the files of indirect frames."""
    indirect = (files.INTERPRETER, files.DYNAMO_TRANSLATOR, *GENERATED_BY_FX)
    return Verdicts(lambda f: INDIRECT if f.startswith(indirect) else frame_filter._verdicts[f])


def _expanded(frames: Sequence[Frame], frame_filter: FrameFilter) -> list[Frame]:
    """Running `frames`, with each indirect one followed by those that it stands for."""
    verdicts = verdicts_for(frame_filter)
    indirect = [index for index, frame in enumerate(frames) if verdicts[frame.filename] == INDIRECT]
    if not indirect:
        return list(frames)

    behind = _frames_behind(frames, indirect, frame_filter)
    result: list[Frame] = []
    last_user_frame = None
    for index, frame in enumerate(frames):
        result.append(frame)
        if verdicts[frame.filename] == USER:
            last_user_frame = frame
        elif inner := behind.get(index):
            # A graph that was traced from this very line starts with it.
            result += inner[1:] if inner[0] == last_user_frame else inner
            last_user_frame = inner[-1]
    return result


def _frames_behind(
    frames: Sequence[Frame], indirect: list[int], frame_filter: FrameFilter
) -> dict[int, list[Frame]]:
    behind = {}
    interpreted = None
    translator_seen = False
    inner_start = None
    for index in reversed(indirect):
        frame = frames[index]
        node = None
        found: list[Frame] = []
        if frame.filename == files.DYNAMO_TRANSLATOR:
            if not translator_seen:
                found = user_frames(dynamo_frames.current(), frame_filter)
            translator_seen = True
        elif frame.filename != files.INTERPRETER:
            node = source_map.node_at(frame.filename, frame.lineno)
        elif frame.name == "run":
            interpreted = interpreted or iter(source_map.interpreted_nodes())
            node = next(interpreted, None)
        if node is not None:
            found = list(stack_of(node))
        # A subgraph's stacks start at the model's root, so they already hold their caller's.
        if found and inner_start not in found:
            behind[index] = found
            inner_start = found[0]
    return behind
