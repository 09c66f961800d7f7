"""The profile's patches, which tell it of compiles, backward passes, forks and other profilers."""

import functools
import sys
from typing import Any

from ... import _core
from ..._core import Stack
from .._hooks import End, Part, Patch, Target, around_event
from .._inductor.torch_api import inductor, wrapper_code
from .._internals import autograd, dynamo, fx
from .._stacks import source_map
from .._steps import OPTIMIZER_STEPPED, Sign
from . import data_waits, marked_calls
from .call_paths import ThreadContext
from .flush import Interval
from .profiler import Profiler, running
from .torch_api import kineto

_GAVE_WAY = "Torch's profiler was started inside the block, so the profile ends there."


def _followed() -> tuple[Profiler, Stack, ThreadContext] | None:
    """Returns this thread's profiler, stack and context. None if it has none, or is compiling."""
    for profiler in running:
        if (position := profiler.timeline.position()) and position[1] is not None:
            return profiler, *position
    return None


def _owned() -> Profiler | None:
    """Returns the profiler whose block this thread has entered, if any."""
    return next((each for each in running if each.timeline.is_owner()), None)


def after_recompiling(_: object, module: Any) -> None:
    """Maps the new code of a `GraphModule` to its nodes, before any of it runs.

    The first line event in that file may be for the `def` of `forward`, whose frame has no module.
    """
    if code := getattr(vars(type(module)).get("forward"), "__code__", None):
        source_map.learn(code.co_filename, module)


def before_compiling(*args: object, **kwargs: object) -> tuple[Profiler, Interval] | None:
    """Charges no line of this thread's during a compile."""
    for profiler in running:
        elsewhere = _note_compile_elsewhere(profiler)
        profiler.enter(None)
        return elsewhere
    return None


def _note_compile_elsewhere(profiler: Profiler) -> tuple[Profiler, Interval] | None:
    """Notes the start of a compile on a thread that the owner may be waiting for."""
    position = profiler.timeline.position()
    if position and (position[1] is None or not position[1].thread):
        return None
    profiler.compiles_elsewhere.append(interval := Interval(profiler.timeline.now()))
    return profiler, interval


def after_compiling(_: object, elsewhere: tuple[Profiler, Interval]) -> None:
    profiler, interval = elsewhere
    interval.end = profiler.timeline.now()


def start_compile_event(metadata: object) -> End | None:
    """Does what `before_compiling` does, for as long as one of torch's compile events lasts."""
    for profiler in running:
        elsewhere, resume = _note_compile_elsewhere(profiler), profiler.timeline.leaver()
        profiler.timeline.enter(None)
        return functools.partial(_end_compile_event, resume, elsewhere)
    return None


def _end_compile_event(resume: End, elsewhere: tuple[Profiler, Interval] | None) -> None:
    resume()
    if elsewhere:
        after_compiling(None, elsewhere)


def before_pass(t_outputs: object, *args: object, **kwargs: object) -> None:
    if found := _followed():
        profiler, stack, context = found
        creates_graph = args[2] if len(args) > 2 else kwargs.get("create_graph")
        profiler.enter_pass(stack, context, creates_graph is True)


def after_pass(_: object, *args: object, **kwargs: object) -> None:
    if (profiler := _owned()) and not autograd.is_in_backward():
        profiler.hear(Sign.BACKWARD)


def after_optimizer(_: None, self: object) -> None:
    if profiler := _owned():
        profiler.hear(Sign.OPTIMIZER, self)


def before_function(*args: object) -> None:
    """Follows an `autograd.Function`'s backward, on a thread that started during the pass."""
    if not _owned() and (found := _followed()):
        profiler, _, context = found
        profiler.enter(context)


def before_graph(compiled: object, *args: object, **kwargs: object) -> None:
    if found := _followed():
        profiler, _, context = found
        profiler.enter(context._replace(wrapper=profiler.wrapper_of(compiled)))


def before_batch(self: object) -> None:
    if profiler := _owned():
        profiler.before_batch(self)


def before_other_profiler(*args: object, **kwargs: object) -> None:
    if sys._getframe(1).f_globals is vars(kineto):
        return
    if profiler := _owned():
        profiler.end(_GAVE_WAY)
    elif running:
        kineto.forget_other_profiler()
        raise _core.ForCaller(RuntimeError("fastframes is profiling on another thread"))


def before_gloo(*args: object, **kwargs: object) -> None:
    for profiler in running:
        profiler.session.has_gloo = True
        profiler.flush_if_safe()


def before_fork() -> Profiler | None:
    """Stops Kineto before a fork, since the child could not do that safely for itself."""
    for profiler in running:
        profiler.flush_if_safe(restarts=False)
        return profiler
    return None


def after_fork(_: object, profiler: Profiler) -> None:
    if not profiler.stops_in_child():
        profiler.start_session()


def before_capture(self: object, *args: object, **kwargs: object) -> object:
    for profiler in running:
        profiler.session.device_waits.begin_capture(self)
    return self


def after_capture(_: object, self: object) -> None:
    for profiler in running:
        profiler.session.device_waits.end_capture(self)


def _while_compiling(target: Target) -> Patch:
    return Patch(
        target,
        before=before_compiling,
        after=after_compiling,
        failed=after_compiling,
        outermost=True,
    )


_CUDA_GRAPH = Target("torch.cuda.graphs:CUDAGraph")
PATCHES = Part(
    _while_compiling(dynamo.COMPILE),
    _while_compiling(dynamo.EXPORT),
    Patch(fx.RECOMPILE, after=after_recompiling),
    Patch(autograd.ENGINE, before=before_pass),
    Patch(autograd.ENGINE, after=after_pass, outermost=True),  # The pass has been left by then.
    Patch(OPTIMIZER_STEPPED, after=after_optimizer),
    Patch(autograd.APPLY_BACKWARD, before=before_function, outermost=True),
    Patch(kineto.NEW_CONFIG, before=before_other_profiler),
    Patch(
        Target("os:fork", optional=True), before=before_fork, after=after_fork, failed=after_fork
    ),
    Patch(
        Target("torch._C._distributed_c10d:ProcessGroupGloo.__init__", optional=True),
        before=before_gloo,
    ),
    Patch(_CUDA_GRAPH.member("capture_begin"), before=before_capture, failed=after_capture),
    Patch(_CUDA_GRAPH.member("capture_end"), after=after_capture, failed=after_capture),
    assumes=(
        *kineto.PROFILER,
        *marked_calls.ASSUMES,
        *dynamo.REWRITTEN_CODE,
        Target("torch.cuda:_lazy_call"),
    ),
)
KERNELS = Part(
    Patch(inductor.CALL_GRAPH, before=before_graph),
    around_event(*dynamo.BACKWARD_COMPILE, start_compile_event),
    *(around_event(*event, start_compile_event) for event in inductor.TUNING_EVENTS),
    _while_compiling(inductor.TUNE_MULTI_KERNEL),
    assumes=(wrapper_code.SOURCE,),
    gives="the lines of compiled code in a profile",
    since=inductor.FIRST_RELEASE,
)
DATA_WAITS = Part(
    Patch(data_waits.GET_DATA, before=before_batch),
    assumes=(data_waits.FIELDS,),
    gives="the wait for data that a profile's own pauses hide",
)
