"""The `errors` hook: notes with the user's lines on the errors of tracing and compiling."""

import sys
import threading
import weakref
from typing import Any

from torch._dynamo import exc
from torch._dynamo.variables import higher_order_ops
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError
from torch.utils.weak import WeakIdKeyDictionary

from ..._core import Stack
from .. import _capture, _notes, _settings, _shape_errors, _symbolic
from .._body_errors import Body, late_error_note, under_outer_call
from . import dynamo, run_time, shapes
from .patch import Patch


class _Tracing(threading.local):
    def __init__(self) -> None:
        self.checked_shape_env: weakref.ref[Any] | None = None
        # For each higher-order op that is being traced, its bodies by tracer.
        self.calls: list[dict[object, Body]] = []


_tracing = _Tracing()
# Frames, for exceptions that Dynamo simulates and for the real ones that carry them.
_raised_at = WeakIdKeyDictionary()


def _made_data_dependent_error(
    error: Exception, shape_env: Any, expr: Any, *args: object, **kwargs: object
) -> None:
    _notes.add_note(error, _shape_errors.data_dependent_note(shape_env, expr))


def _checking_constraints(shape_env: Any, *args: object, **kwargs: object) -> bool:
    _tracing.checked_shape_env = weakref.ref(shape_env)
    return True


def _explain_violation(error: BaseException, _: object = None) -> None:
    shape_env = _tracing.checked_shape_env and _tracing.checked_shape_env()
    if isinstance(error, ConstraintViolationError) and shape_env and not _notes.notes_on(error):
        guards = _shape_errors.violating_guards(shape_env, str(error))
        if note := _shape_errors.guards_note(shape_env, guards):
            _notes.add_note(error, note)


def _entering_front_end(*args: object, **kwargs: object) -> tuple[BaseException | None]:
    _tracing.checked_shape_env = None
    return (sys.exc_info()[1],)


def _front_end_failed(error: BaseException, handled: tuple[BaseException | None]) -> None:
    """Torch raises new errors for old ones, often hiding those, so their notes move to the last."""
    for link in _notes.chain_of(error, *handled):
        _explain_violation(link)
        for note in _notes.notes_on(link):
            _notes.add_note(error, note)
        if isinstance(link, exc.ObservedException) and link in _raised_at:
            _explain_raise(error, under_outer_call(_raised_at.pop(link)))


def _explain_raise(error: BaseException, stack: Stack) -> None:
    if _notes.notes_on(error) or not stack:
        return
    if f'"{stack[-1].filename}", line {stack[-1].lineno},' not in str(error):
        _notes.add_note(error, _notes.located("The traced code raised it", stack))


def _entering_op(*args: object, **kwargs: object) -> bool:
    _tracing.calls.append({})
    return True


def _left_op(_: object, __: bool) -> None:
    _tracing.calls.pop()


def _op_failed(error: BaseException, _: bool) -> None:
    bodies = list(_tracing.calls.pop().values())
    if isinstance(error, Exception) and (note := late_error_note(error, bodies)):
        _notes.add_note(error, note)


def _body_of(tracer: Any) -> Body | None:
    if not _tracing.calls or tracer.parent is None:
        return None
    bodies = _tracing.calls[-1]
    # A nested op makes its own node in the body of the op around it.
    for outer in _tracing.calls[:-1]:
        if tracer in outer:
            return outer[tracer]
    return bodies.setdefault(tracer, Body(tracer))


def _made_node(node: Node, tracer: Any, *args: object, **kwargs: object) -> None:
    if body := _body_of(tracer):
        body.saw_node(node)


def _users_stack(translator: Any) -> Stack:
    return Stack(_capture.users_frames(_symbolic.frames_of(translator), _settings.frame_filter))


def _runs_users_code(translator: Any) -> bool:
    # The methods of torch's dataclasses come from "<string>", which may be the user's too.
    is_torchs = str(translator.f_globals.get("__name__")).startswith("torch.")
    return not is_torchs and bool(_settings.frame_filter._verdicts[translator.f_code.co_filename])


def _inlined_call_returned(_: object, translator: Any) -> None:
    """The last of the user's functions to return within a body is the body itself."""
    body = _body_of(translator.output.current_tracer)
    if body and _runs_users_code(translator):
        body.returned_at, body.raised = _users_stack(translator), False


def _inlined_call_failed(error: BaseException, translator: Any) -> None:
    body = _body_of(translator.output.current_tracer)
    # Torch's helpers raise and catch simulated exceptions of their own.
    if body and (_runs_users_code(translator) or not isinstance(error, exc.ObservedException)):
        body.raised = True


def _handling_simulated_exception(translator: Any, error: Exception) -> None:
    """Each `with` or `finally` on the way out raises it anew, and Dynamo reports the last place."""
    if (simulated := translator.exn_vt_stack._current_exception) is not None:
        _raised_at[error] = _raised_at.setdefault(simulated, _symbolic.frames_of(translator))


def _op_targets() -> list[str]:
    bases = (
        higher_order_ops.TorchHigherOrderOperatorVariable,
        higher_order_ops.AutogradFunctionApplyVariable,
    )
    return [
        f"{higher_order_ops.__name__}:{name}.call_function"
        for name, cls in vars(higher_order_ops).items()
        if isinstance(cls, type) and issubclass(cls, bases) and "call_function" in vars(cls)
    ]


def patches() -> list[Patch]:
    shape_env = f"{shapes.SHAPES}:ShapeEnv"
    front_ends = ("torch._dynamo.convert_frame:_compile", "torch.export._trace:_export")
    return [
        Patch(f"{shape_env}._make_data_dependent_error", after=_made_data_dependent_error),
        Patch(
            f"{shape_env}.produce_guards_verbose",
            before=_checking_constraints,
            failed=_explain_violation,
        ),
        *(Patch(end, before=_entering_front_end, failed=_front_end_failed) for end in front_ends),
        *(
            Patch(op, before=_entering_op, after=_left_op, failed=_op_failed)
            for op in _op_targets()
        ),
        Patch(dynamo.SUBGRAPH_NODES, after=_made_node),
        Patch(
            "torch._dynamo.symbolic_convert:InliningInstructionTranslator.inline_call_",
            after=_inlined_call_returned,
            failed=_inlined_call_failed,
        ),
        Patch(
            "torch._dynamo.symbolic_convert:InstructionTranslatorBase.exception_handler",
            before=_handling_simulated_exception,
        ),
        *shapes.patches(),
        *run_time.patches(),
    ]
