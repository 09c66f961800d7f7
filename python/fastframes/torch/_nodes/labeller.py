"""Works out the stack of each node that one tracer adds to one graph."""

import functools
import inspect
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import torch.fx

from ..._core import USER, Frame, Selector, frame_at
from ..._filter import FrameFilter
from .._internals import files, fx
from .._stacks import current
from .._stacks.node_text import text_of
from .._stacks.source_map import is_generated, running_frames

# A helper of such a name starts every trace, so its caller's line says more.
_TRACING_HELPERS = ("trace", "symbolic_trace")

# By the tracer's id. What runs for every node spells `labeller_of` out, since each Python call
# there adds about half a percent to a trace.
labellers: dict[int, "Labeller"] = {}


def labeller_of(tracer: Any) -> "Labeller | None":
    labeller = labellers.get(id(tracer))
    if labeller is not None and labeller.graph() is tracer.graph:
        return labeller
    return None


class Labeller:
    """Made at a trace's first node, to work out once what holds for the whole trace.

    It lives in a side table: an attribute of the tracer or the graph would be copied and saved.
    """

    def __init__(
        self, tracer: Any, frame_filter: FrameFilter, *, asked: bool, by_default: bool = False
    ) -> None:
        """It captures if the tracer `asked` for stacks, or `by_default` in the user's traces."""
        self.called_by_hook = False  # False if the mixin calls it.
        self.replaces_torch = True  # Whether torch's own capture is to be switched off.
        self.frame_filter = frame_filter
        self.verdicts = current.verdicts_for(frame_filter)
        self.hidden_code = _machinery_of(type(tracer))
        roots = tuple(_trace_methods(type(tracer)))
        self.selector = Selector(self.verdicts, self.hidden_code, roots)

        self.starter, between = self._find_starter(roots)
        self.started_by_user = bool(between) and not any(
            filename.startswith(files.INTERNAL_TRACES) for filename in between
        )
        is_body = any(filename.startswith(files.HIGHER_ORDER_OPS) for filename in between)
        self.outer_frames = list(current.user_stack()) if is_body and self.started_by_user else []
        loading = fx.is_loading(tracer)
        self.captures = not loading and (asked or (by_default and self.started_by_user))
        plain = self.captures and not self.outer_frames
        self._plain_text = self.selector.text_function() if plain else lambda: None

        key = id(tracer)
        self.graph = weakref.ref(tracer.graph)
        self._tracer = weakref.ref(tracer, functools.partial(labellers.pop, key))
        labellers[key] = self

    def _find_starter(self, roots: tuple[CodeType, ...]) -> tuple[Frame | None, list[str]]:
        """The user's frame that started the trace, and the files between it and the root."""
        root_ids, hidden_ids = set(map(id, roots)), set(map(id, self.hidden_code))
        between: list[str] = []
        for frame in running_frames():
            code = frame.f_code
            is_users = self.verdicts[code.co_filename] == USER and id(code) not in hidden_ids
            if between and is_users and code.co_name not in _TRACING_HELPERS:
                return frame_at(code, frame.f_lasti), between
            if between or id(code) in root_ids:
                between.append(code.co_filename)
        return None, between

    def label(self, node: torch.fx.Node) -> None:
        """Give a stack to a node that is being made now, unless it was handed one."""
        meta = node.meta
        if node.op in fx.INPUT_AND_OUTPUT:
            return
        if meta.get("stack_trace"):
            text = self._inherited_text() if self._runs_subgraph() else None
        else:
            text = self._plain_text() or self._text(node)
        if text:
            meta["stack_trace"] = text

    def _runs_subgraph(self) -> bool:
        """An interpreter hands down a call's stack, but the graph that it calls has exact ones."""
        running = [frame.filename for frame in self.selector.frames()]
        return bool(running) and is_generated(running[-1]) and files.INTERPRETER in running

    def _text(self, node: torch.fx.Node) -> str | None:
        if not self.captures:
            return self._inherited_text()
        inner = current.user_frames(list(self.selector.frames()), self.frame_filter)
        frames = self._under_outer_frames(inner)
        # An attribute that is only returned becomes a node after the model's code has ended.
        is_attribute = node.op == "get_attr" or node.target is getattr
        if not frames and self.starter and self.started_by_user and not is_attribute:
            frames = [self.starter]
        return text_of(frames)

    def _inherited_text(self) -> str | None:
        """A stack only where a graph that has stacks is being traced again."""
        if not self.selector.has_indirect():
            return None
        running = self.selector.frames()
        frames = current.user_frames(list(running), self.frame_filter)
        is_inherited = len(frames) > len(running.filter(self.frame_filter))
        return text_of(self._under_outer_frames(frames)) if is_inherited else None

    def _under_outer_frames(self, inner: list[Frame]) -> list[Frame]:
        if inner and inner[0] in self.outer_frames:
            return self.outer_frames[: self.outer_frames.index(inner[0])] + inner
        return self.outer_frames + inner


def _trace_methods(tracer_class: type) -> Iterator[CodeType]:
    for base in tracer_class.__mro__:
        code = getattr(inspect.unwrap(vars(base).get("trace", object)), "__code__", None)
        if code is not None:
            yield code


def _machinery_of(tracer_class: type) -> tuple[CodeType, ...]:
    """The methods of a tracer and of proxies, which run between the model's line and its node."""
    classes = [*tracer_class.__mro__, *_subclasses(torch.fx.Proxy)]
    return tuple(
        code
        for cls in classes
        if not cls.__module__.startswith(("torch.fx.", "builtins"))
        for member in vars(cls).values()
        for code in _code_in(member)
    )


def _subclasses(cls: type) -> Iterator[type]:
    subclass: type
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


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
