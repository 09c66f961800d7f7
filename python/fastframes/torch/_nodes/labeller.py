"""Works out the stack of each node that one tracer adds to one graph."""

import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch.fx

from ..._core import Frame, Selector, Stack, extract, frame_at
from ..._filter import FrameFilter, is_operator_library
from ..._findings.provenance import NO_KNOWN_LINE, made_at, traced_from
from .._internals import autograd, dynamo, files, fx
from .._reading import subclasses_of
from .._stacks import current, indirect, node_text
from .._stacks.callers import called_from
from .._stacks.indirect import runs_graph, verdicts_for
from .._stacks.node_text import retraced, text_of
from .._stacks.source_map import is_generated, running_frames

# A user's helper with such a name starts all their traces, so its caller's line says more.
_TRACING_HELPERS = ("trace", "symbolic_trace")
HIGHER_ORDER_OPS = files.in_torch("_higher_order_ops/")
# These trace patterns, lowerings and replacements. The user's running line did not make those.
_INTERNAL_TRACES = (
    files.DYNAMO_ENTRY,
    *map(files.in_torch, ("_inductor/", "fx/passes/", "fx/subgraph_rewriter.py")),
)


class Labeller:
    """Labels the nodes of one trace. What they all share is worked out at the first node."""

    def __init__(
        self, tracer: Any, frame_filter: FrameFilter, *, asked: bool, by_default: bool = False
    ) -> None:
        """Captures stacks if the tracer `asked` for them, or `by_default` in the user's traces."""
        self.frame_filter = frame_filter
        self.verdicts = verdicts_for(frame_filter)
        self.hidden_code = _machinery_of(type(tracer))
        roots = tuple(_trace_methods(type(tracer)))
        self.selector = Selector(self.verdicts, self.hidden_code, roots)

        self.starter, between = self._find_starter(roots)
        self.started_by_user = bool(between) and not any(
            filename.startswith(_INTERNAL_TRACES) for filename in between
        )
        # Such a library traces patterns of its own, which the user's call did not make.
        if not self.started_by_user or any(map(is_operator_library, between)):
            self.starter = None
        is_body = any(filename.startswith(HIGHER_ORDER_OPS) for filename in between)
        outer = current.provenance() if is_body and self.started_by_user else NO_KNOWN_LINE
        self.outer_frames = outer.stack if outer.makers else Stack()
        self.captures = asked or (by_default and self.started_by_user)

    def label_function(self) -> Callable[[torch.fx.Node], None]:
        """Returns a function that does what `label` does, with the common cases in C++.

        Do not store it on `self`: the garbage collector cannot see that it refers to us.
        """
        if self.captures and self.outer_frames:
            return self.label
        return self.selector.label_function(self.captures, self.label)

    def _find_starter(self, roots: tuple[CodeType, ...]) -> tuple[Frame | None, list[str]]:
        """The user's frame that started the trace, and the files between it and the root."""
        root_ids, hidden_ids = set(map(id, roots)), set(map(id, self.hidden_code))
        users = set(map(id, extract().filter(self.frame_filter)))
        between: list[str] = []
        for frame in running_frames():
            code = frame.f_code
            if between and id(code) not in hidden_ids and code.co_name not in _TRACING_HELPERS:
                place = frame_at(code, frame.f_lasti)
                if id(place) in users:
                    return place, between
            if between or id(code) in root_ids:
                between.append(code.co_filename)
        return None, between

    def label(self, node: torch.fx.Node) -> None:
        """Give a stack to a node that is being made now, unless it was handed one."""
        if node.op in fx.INPUT_AND_OUTPUT:
            return
        if node.meta.get("stack_trace"):
            text = self._inherited_text() if self._runs_subgraph() else None
        else:
            # An attribute may become a node before or after the model's code runs.
            is_attribute = node.op == "get_attr" or node.target is getattr
            text = self.text_here(or_starter=not (is_attribute or fx.reads_inner_tensor(node)))
        if text:
            node_text.write(node, text, overwrite=True)

    def _runs_subgraph(self) -> bool:
        """Whether a subgraph runs, whose own stacks are better than that of its call."""
        innermost = self.selector.frames()[-1:]
        return any(is_generated(frame.filename) for frame in innermost) and any(
            frame.f_code is fx.INTERPRETER_RUN or frame.f_code is autograd.engine_code()
            for frame in running_frames()
        )

    def text_here(self, *, or_starter: bool = False) -> str | None:
        """The text for a node of the code that runs now."""
        if not self.captures:
            return self._inherited_text()
        running = self.selector.frames()
        inner, original = self._with_node_lines(running)
        frames = self._under_outer_frames(inner)
        # A node that is traced again has the line that it had, or none.
        if not frames and self.starter and or_starter and not runs_graph(running):
            return text_of(traced_from(Stack([self.starter])))
        return retraced(frames, original)

    def _inherited_text(self) -> str | None:
        """The text of the node that is being traced again, for a tracer that captures no stacks."""
        running = self.selector.frames()
        frames, original = self._with_node_lines(running)
        is_inherited = original or len(frames) > len(running.filter(self.frame_filter))
        return retraced(self._under_outer_frames(frames), original) if is_inherited else None

    def _with_node_lines(self, running: Stack) -> tuple[Stack, str | None]:
        """The user's frames in `running`, with the lines of any graph that runs there.

        The second result is the text of the node that runs now, if one does.
        """
        _, depths = indirect.capture_with_depths(Stack, 0)
        state = indirect.current_state(depths, dynamo.tracing_context())
        frames = indirect.spliced_user_frames(running, state, self.frame_filter)
        text = state.innermost_text if state and runs_graph(running) else None
        return frames, text

    def _under_outer_frames(self, inner: Stack) -> Stack:
        joined = called_from(self.outer_frames, made_at(inner), may_overlap=True)
        return joined.stack or self.outer_frames


def _trace_methods(tracer_class: type) -> Iterator[CodeType]:
    for base in tracer_class.__mro__:
        code = getattr(inspect.unwrap(vars(base).get("trace", object)), "__code__", None)
        if code is not None:
            yield code


def _machinery_of(tracer_class: type) -> tuple[CodeType, ...]:
    """The methods of a tracer and of proxies, which run between the model's line and its node."""
    classes = [*tracer_class.__mro__, *subclasses_of(torch.fx.Proxy)]
    return tuple(
        code
        for cls in classes
        if not cls.__module__.startswith(("torch.fx.", "builtins"))
        for member in vars(cls).values()
        for code in _code_in(member)
    )


def _code_in(member: object) -> Iterator[CodeType]:
    parts: tuple[object, ...] = ()
    if isinstance(member, CodeType):
        yield member
        parts = member.co_consts
    elif isinstance(member, FunctionType):
        parts = (member.__code__, vars(member).get("__wrapped__"))
    elif isinstance(member, staticmethod | classmethod):
        parts = (member.__func__,)
    elif isinstance(member, property):
        parts = (member.fget, member.fset)
    for part in parts:
        yield from _code_in(part)
