"""Completes a real stack with the user's frames that its indirect frames stand for."""

from collections.abc import Sequence

from .._core import INDIRECT, USER, Frame, Stack, extract
from .._filter import FrameFilter
from . import _files, _settings, _source_map, _symbolic
from ._node_text import stack_of


def completed(frames: Sequence[Frame], frame_filter: FrameFilter) -> list[Frame]:
    """Running `frames`, with each indirect one followed by those that it stands for."""
    verdicts = _files.verdicts_for(frame_filter)
    indirect = [index for index, frame in enumerate(frames) if verdicts[frame.filename] == INDIRECT]
    if not indirect:
        return list(frames)

    behind = _frames_behind(frames, indirect, frame_filter)
    result: list[Frame] = []
    last_users = None
    for index, frame in enumerate(frames):
        result.append(frame)
        if verdicts[frame.filename] == USER:
            last_users = frame
        elif inner := behind.get(index):
            # A graph that was traced from this very line starts with it.
            result += inner[1:] if inner[0] == last_users else inner
            last_users = inner[-1]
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
        if frame.filename == _files.DYNAMO_TRANSLATOR:
            if not translator_seen:
                found = users_frames(_symbolic.current_frames(), frame_filter)
            translator_seen = True
        elif frame.filename != _files.INTERPRETER:
            node = _source_map.node_at(frame.filename, frame.lineno)
        elif frame.name == "run":
            interpreted = interpreted or iter(_source_map.interpreted_nodes())
            node = next(interpreted, None)
        if node is not None:
            found = list(stack_of(node))
        # A subgraph's stacks start at the model's root, so they already hold their caller's.
        if found and inner_start not in found:
            behind[index] = found
            inner_start = found[0]
    return behind


def users_frames(frames: Sequence[Frame], frame_filter: FrameFilter) -> list[Frame]:
    return list(Stack(completed(frames, frame_filter)).filter(frame_filter))


def full_frames(skip: int) -> list[Frame]:
    """Every frame from the caller's outwards, completed. Frames hold no code."""
    return completed(list(extract(skip + 1)), _settings.frame_filter)


def from_root(frames: Sequence[Frame]) -> Stack:
    """The user's frames inside the outermost trace, or else the line that started it."""
    stack = Stack(frames)
    root = next((index for index, frame in enumerate(stack) if _starts_trace(frame)), None)
    if root is None:
        return stack.filter(_settings.frame_filter)
    inside = stack[root:].filter(_settings.frame_filter)
    return inside or stack.filter(_settings.frame_filter)[-1:]


def _starts_trace(frame: Frame) -> bool:
    return frame.filename == _files.DYNAMO_ENTRY or (
        frame.filename == _files.FX_TRACER and frame.name == "trace"
    )


def here() -> Stack:
    """The user's frames that lead to the running code."""
    return from_root(full_frames(1))


def calling_line() -> Stack:
    """The innermost of the user's frames that really run."""
    return Stack(extract().filter(_settings.frame_filter)[-1:])
