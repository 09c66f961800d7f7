"""Finds the user's frames that indirect frames stand for.

An indirect frame runs the user's code on its behalf: Dynamo's translator, an `fx.Interpreter`, code
that FX generated, or autograd's engine. A capture notes what each stands for, and that is spliced
in when the stack is read.
"""

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..._core import BY_OWNER, HIDDEN, INDIRECT, Frame, Selector, Stack, frame_at
from ..._exec_frames import EXEC
from ..._filter import GENERATED_BY_FX, FrameFilter, Verdicts
from ..._findings.provenance import made_at
from .. import _settings
from .._internals import autograd, dynamo, files
from . import derivatives, dynamo_frames, source_map
from .callers import called_from
from .dynamo_frames import DynamoPosition
from .node_text import read

_TRANSLATOR = files.in_torch("_dynamo/symbolic_convert.py")
_RUNS_GRAPH = (files.INTERPRETER, files.AUTOGRAD_ENGINE, *GENERATED_BY_FX)


def _verdict_for_capture(filename: str) -> int:
    if filename == EXEC:  # Who owns code from `exec` can be found out only while it runs.
        return BY_OWNER
    return INDIRECT if filename.startswith(_RUNS_GRAPH) else HIDDEN


capturing = Selector(Verdicts(_verdict_for_capture), (), ())
# Gives the running frames, and the depths of those that run a graph.
capture_with_depths = capturing.capture_function()


class IndirectState(NamedTuple):
    """What a stack's indirect frames were running at its capture. It holds no node or model."""

    # For each frame that runs a graph, innermost first: the stack of the node that it was at.
    node_texts: Sequence[str | None]
    dynamo_position: DynamoPosition | None

    @property
    def innermost_text(self) -> str | None:
        texts = [*self.node_texts, *node_texts_at(self.dynamo_position)]
        return texts[0] if texts else None


def node_texts_at(position: DynamoPosition | None) -> list[str | None]:
    outwards = position.outwards() if position else ()
    return [each.node_text for each in outwards if each.frame.filename.startswith(_RUNS_GRAPH)]


def current_state(depths: list[int], tracing_context: Any) -> IndirectState | None:
    """Records what the indirect frames are running now. None if there are no such frames.

    `depths` come from the caller's own `capture_with_depths`.
    """
    translator = dynamo.running_translator(tracing_context) if tracing_context else None
    if not depths and translator is None:
        return None
    texts = []
    for depth in depths:
        frame = sys._getframe(depth + 1)
        if frame.f_code is autograd.engine_code():
            texts.append(derivatives.forward_text())
            continue
        lineno = frame_at(frame.f_code, frame.f_lasti).lineno  # `f_lineno` scans the whole code.
        node = source_map.node_of_frame(frame, lineno or 0)
        texts.append(node.meta.get("stack_trace") if node else None)
    return IndirectState(
        texts, None if translator is None else dynamo_frames.position_of(translator)
    )


@functools.lru_cache(maxsize=16)
def verdicts_for(frame_filter: FrameFilter) -> Verdicts:
    """The filter's verdicts, but INDIRECT for the files of indirect frames."""
    indirect = (_TRANSLATOR, *_RUNS_GRAPH)
    return Verdicts(lambda f: INDIRECT if f.startswith(indirect) else frame_filter._verdicts[f])


@functools.lru_cache(maxsize=16)
def _selector_for(frame_filter: FrameFilter) -> Selector:
    return Selector(verdicts_for(frame_filter), (), ())


def spliced(frames: Iterable[Frame], state: IndirectState, frame_filter: FrameFilter) -> Stack:
    """`frames`, with each indirect one followed by those that it stood for."""
    frames = list(frames)
    inner_by_index = _frames_to_splice(frames, state, frame_filter)
    users = set(map(id, Stack(frames).filter(frame_filter)))
    result: list[Frame] = []
    user_frames: list[Frame] = []
    graph_calls, may_overlap = dynamo.graph_calls_in(Stack(frames)), True
    for index, frame in enumerate(frames):
        result.append(frame)
        if id(frame) in users:
            user_frames.append(frame)
            # Dynamo's code calls its graph from the line of the `def`, which may also be a node's.
            may_overlap = index not in graph_calls
        elif inner := list(inner_by_index.get(index, ())):
            joined = called_from(user_frames, made_at(Stack(inner)), may_overlap=may_overlap).stack
            result += joined[len(user_frames) :]
            user_frames, may_overlap = list(joined), True
    return Stack(result)


def runs_graph(frames: Iterable[Frame]) -> bool:
    return any(frame.filename.startswith((files.INTERPRETER, *GENERATED_BY_FX)) for frame in frames)


def spliced_user_frames(
    stack: Stack, state: IndirectState | None, frame_filter: FrameFilter
) -> Stack:
    """The user's frames in the `spliced` stack, found with no Python step per hidden frame."""
    if state is not None:
        stack = spliced(_selector_for(frame_filter).select(stack), state, frame_filter)
    return stack.filter(frame_filter)


def simulated_stack(
    position: DynamoPosition | None, frame_filter: FrameFilter | None = None
) -> Stack:
    """The user's frames at one of Dynamo's positions."""
    frame_filter = frame_filter or _settings.frame_filter
    outwards = [*position.outwards()] if position else []
    texts = node_texts_at(position)
    stack = Stack([p.frame for p in reversed(outwards)])
    return spliced_user_frames(stack, IndirectState(texts, None) if texts else None, frame_filter)


def _frames_to_splice(
    frames: list[Frame], state: IndirectState, frame_filter: FrameFilter
) -> dict[int, Stack]:
    """Maps the index of each indirect frame to the user's frames that it stands for."""
    found: dict[int, Stack] = {}
    texts, position = iter(state.node_texts), state.dynamo_position
    inner_start, is_innermost = None, True
    for index in reversed(range(len(frames))):
        filename = frames[index].filename
        if filename.startswith(_RUNS_GRAPH):
            inner, is_innermost = _frames_of_node(next(texts, None), is_innermost), False
            # A custom `backward`, a hook or a recomputation has lines of its own.
            if filename == files.AUTOGRAD_ENGINE and (
                found or Stack(frames[index:]).filter(frame_filter)
            ):
                continue
        elif filename == _TRANSLATOR and position:
            inner, position = simulated_stack(position, frame_filter), None
        else:
            continue
        # A subgraph's stacks start at the model's root, so they already hold their caller's.
        if inner and inner_start not in list(inner):
            found[index] = inner
            inner_start = inner[0]
    return found


def _frames_of_node(text: str | None, is_innermost: bool) -> Stack:
    """The frames to splice in for a running node.

    There are none for a node that only names the line that started its trace, or for the call of a
    subgraph, which only lists the lines inside it.
    """
    stacks = read(text).makers
    return stacks[0] if len(stacks) == 1 or (stacks and is_innermost) else Stack()
