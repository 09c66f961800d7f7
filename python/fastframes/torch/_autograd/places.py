"""Where an operation of the running program stands in the user's code, compiled or not."""

from typing import NamedTuple

from ..._core import Frame, Stack
from ..._provenance import NO_KNOWN_LINE, Provenance, made_at
from .. import _settings
from .._errors.notes import located
from .._internals import backward_graph, dynamo, files
from .._internals.backward_graph import Function
from .._stacks.node_text import read
from .tracebacks import Traceback, raw_frames


class Place(NamedTuple):
    """The line of an operation, or if a compiled graph hides that, the line that calls it."""

    where: Provenance = NO_KNOWN_LINE
    compiled: Frame | None = None  # That of the compiled function whose graph hides it.

    def told(self, what: str) -> str:
        """A sentence that starts with `what`, as `located` makes one."""
        if self.compiled is not None:
            what = f"{what} in {name_of_compiled(self.compiled)}, which was called"
        return located(what, self.where)


def name_of_compiled(frame: Frame) -> str:
    return f"the compiled function {dynamo.original_name(frame.name)} of {frame.filename}"


def place_in(captured: Stack) -> Place:
    """Reads a capture. The frames of Dynamo's own code have the user's file, and no true line."""
    frames = list(captured)
    is_users = set(map(id, Stack(frames).filter(_settings.frame_filter)))
    kept: list[Frame] = []
    compiled = None
    for index, frame in enumerate(frames):
        if id(frame) not in is_users:
            continue
        compiled = frame if dynamo.calls_graph(frames[index + 1 : index + 4]) else None
        kept.append(frame)
        if compiled:
            while dynamo.is_resumed(kept.pop().name) and kept:
                pass
    return Place(made_at(Stack(kept)), compiled)


def place_of(function: Function) -> Place:
    """The forward operation that a function belongs to, also if it is a derivative's derivative."""
    while True:
        kept = backward_graph.traceback_of(function)
        if type(kept) is Traceback:
            place, frames = place_in(kept.captured), raw_frames(kept.captured)
        else:  # Torch has written it.
            text = "".join(kept) if type(kept) is list else ""
            place, frames = Place(read(text)), Stack.parse(text)
        function = backward_graph.parent_of(function)
        if function is None or runs_users_code(frames):
            return place


def runs_users_code(frames: Stack) -> bool:
    """Whether the innermost backward pass among the frames runs a line of the user's.

    It does in a custom `backward`, a hook or a recomputation.
    """
    engines = (n for n, frame in enumerate(frames) if frame.filename == files.AUTOGRAD_ENGINE)
    return bool(frames[max(engines, default=0) :].filter(_settings.frame_filter))
