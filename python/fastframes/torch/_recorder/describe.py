"""Turns torch's objects into findings: text and stacks, which keep no model or tensor alive."""

import inspect
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from traceback import FrameSummary
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch
from torch.fx import Node

from ..._core import Stack
from ..._filter import is_generated
from ..._findings import Failure, Finding
from ..._findings.addresses import without_addresses
from ..._findings.provenance import Provenance, made_at, traced_from
from ..._tracebacks import chain_of
from .. import _settings
from .._errors.compiling import blamed_in
from .._graphs import NamedGraphs, named_nodes
from .._internals import autograd, dynamo, files, fx, shapes
from .._notes import advice_in, cause_of, places_in
from .._reading import is_plain, message_of, name_of, name_of_type, qualname_of_type
from .._side_table import SideTable
from .._stacks import current, dynamo_frames
from .._stacks.callers import called_from
from .._stacks.indirect import simulated_stack
from .._stacks.node_text import provenance_of
from . import collectives, jobs, torch_api
from .journal import WayToBreak

_input_names_by_env: SideTable[tuple[int, dict[Any, str]]] = SideTable()
_file_and_line = operator.attrgetter("filename", "lineno")


def nodes(graphs: NamedGraphs) -> Iterator[Finding]:
    for name, node in named_nodes(graphs):
        if node.op not in fx.INPUT_AND_OUTPUT:
            yield Finding("node", name, provenance_of(node), _call_text(node))


def _call_text(node: Node) -> str:
    target = node.target
    if not (type(target) is str or fx.is_operator(target)):
        target = name_of(target)
    if node.op == "get_attr":
        return f"self.{target}"
    arguments = [
        *map(_argument, node.args),
        *(f"{k}={_argument(v)}" for k, v in node.kwargs.items()),
    ]
    prefix = "self." if node.op == "call_module" else ""
    text = f"{prefix}{target}({', '.join(arguments)})"
    value = fx.value_of(node)
    if issubclass(type(value), torch.Tensor) and (described := autograd.type_and_shape(value)):
        dtype, shape = described
        text += f" -> {str(dtype).removeprefix('torch.')}{shape}"
    return text


def _argument(value: Any) -> str:
    """Formats a node's argument. An object that may be the user's is shown by its type alone."""
    kind = type(value)
    if issubclass(kind, Node):
        return f"%{value.name}"
    for sequence in (list, tuple):
        if issubclass(kind, sequence):
            return f"[{', '.join(map(_argument, sequence.__iter__(value)))}]"
    if kind is slice:
        return f"slice{_argument((value.start, value.stop, value.step))}"
    if kind is torch.device:
        return str(value.type)  # Without the index, which differs between ranks.
    is_shown = kind is str or value is ... or is_plain(value)
    return repr(value) if is_shown else f"<{name_of_type(kind)}>"


def shape_guard(shape_env: Any, expression: Any, where: Provenance, pins_value: bool) -> Finding:
    symbols = expression.free_symbols
    sources = input_names(shape_env)
    detail = ", ".join(sorted(f"{s} is {name}" for s in symbols if (name := sources.get(s))))
    return Finding("specialization" if pins_value else "guard", str(expression), where, detail)


def input_names(shape_env: Any) -> dict[Any, str]:
    count, names = _input_names_by_env.get(shape_env) or (0, {})
    if count != len(shape_env.source_to_var):
        for symbol, source, _ in shapes.input_symbols(shape_env, start=count):
            names.setdefault(symbol, source)
        _input_names_by_env[shape_env] = (len(shape_env.source_to_var), names)
    return names


def _traced_at(summaries: Iterable[FrameSummary] | None) -> Provenance:
    stack = simulated_stack(dynamo_frames.position_in(summaries))
    job = jobs.running_job()
    return made_at(stack) or traced_from(job.stack if job else current.call_site().stack)


def dynamo_guards(output_graph: Any) -> Iterator[Finding]:
    known: dict[object, Provenance] = {}
    seen = set()
    for guard_name, detail, summaries in torch_api.guards_of(output_graph):
        name = without_addresses(guard_name)
        places = tuple(map(_file_and_line, summaries or ()))
        if (name, detail, places) not in seen:
            seen.add((name, detail, places))
            if places not in known:
                known[places] = _traced_at(summaries)
            yield Finding("guard", name, known[places], without_addresses(detail))


def function_name(code: CodeType, variables: dict[str, Any]) -> str:
    """The name that the user knows a function by: for a decorator's wrapper, what it wraps."""
    name: str = getattr(code, "co_qualname", code.co_name)
    passes_all_on = code.co_flags & inspect.CO_VARARGS and code.co_flags & inspect.CO_VARKEYWORDS
    if not passes_all_on:
        return name
    for wrapped in map(variables.get, code.co_freevars):
        owner = variables.get(code.co_varnames[0]) if code.co_argcount else None
        if type(wrapped) is MethodType:
            owner, wrapped = wrapped.__self__, wrapped.__func__
        if issubclass(type(wrapped), torch.nn.Module):
            return f"{qualname_of_type(type(wrapped))}.forward"
        if type(wrapped) is FunctionType and issubclass(type(owner), torch.nn.Module):
            method = "forward" if wrapped is torch.nn.Module.__call__ else wrapped.__name__
            return f"{qualname_of_type(type(owner))}.{method}"
        if type(wrapped) is FunctionType:
            return wrapped.__qualname__
    return name


def graph_break(reason: str, summaries: Iterable[FrameSummary], callers: Stack) -> Finding:
    where = called_from(callers, _traced_at(summaries))
    name, hint = torch_api.headline_of(reason), torch_api.first_hint_in(reason)
    return Finding("graph_break", name, where, reason, advice=hint)


def compiled_callers() -> Stack:
    """The user's frames from the outermost compiled call to the function that Dynamo traces."""
    real = Stack._capture_without_code(0)
    entries = (n for n, frame in enumerate(real) if frame.filename == files.COMPILED_CALL)
    inside = real[next(entries, len(real)) :]
    job = jobs.running_job()
    if job and job.start:
        return current.callers_of(job.start, inside)
    return current.call_site(inside).stack


def way_to_break(summaries: Sequence[FrameSummary], callers: Stack) -> WayToBreak:
    """Identifies a graph break by the lines that lead to it, whether they are traced or running."""
    # Keep a frame of torch's only if the break is in it, since a real run has other such frames.
    is_users = _settings.frame_filter._verdicts
    traced = [*(each for each in summaries[:-1] if is_users[each.filename]), *summaries[-1:]]
    # Dynamo lists a generator's consumer twice.
    places = [place for place, _ in itertools.groupby(map(torch_api.place_of, traced))]
    lines = [(frame.filename, frame.lineno) for frame in callers] + [line for line, _ in places]
    return WayToBreak(tuple(lines), tuple(columns for _, columns in places))


def traced_stack(error: BaseException) -> Stack:
    """The user's frames that Dynamo was tracing when it raised `error`, or one that led to it."""
    traced = (torch_api.traced_frames(each) for each in chain_of(error, None))
    frames = next((each for each in traced if each), None)
    return simulated_stack(dynamo_frames.position_in(frames))


def failure(error: BaseException) -> Failure:
    """Describes the exception that ended a block, with a stack that goes on into compiled code."""
    ran = Stack.from_traceback(error.__traceback__).filter(_settings.frame_filter)
    frames = list(current.call_site(Stack([*ran, *traced_stack(error)])).stack)
    blamed = blamed_in(error).makers
    if len(blamed) == 1 and _ends_in_generated_code(error):
        (noted,) = blamed
        # A compiled function's own frame has no true line, so the blamed frame replaces it.
        if frames and frames[-1].filename == noted[0].filename and frames[-1].name == noted[0].name:
            frames.pop()
        frames += noted
    notes = [note for note in vars(error).get("__notes__", ()) if type(note) is str]
    message = "\n".join([message_of(error), *notes]).strip()
    places, collective = tuple(places_in(error)), collectives.kind_of_failure(error)
    return Failure(
        type(error).__name__, message, Stack(frames), places, collective, cause_of(error)
    )


def _ends_in_generated_code(error: BaseException) -> bool:
    """Whether generated code raised the error, and not a custom op of the user's that it called."""
    ran = Stack.from_traceback(error.__traceback__)
    last = max((i for i, frame in enumerate(ran) if is_generated(frame.filename)), default=len(ran))
    return not ran[last:].filter(_settings.frame_filter)


def failed(error: BaseException, call: Stack, reasons: list[Finding]) -> Finding:
    if reasons and dynamo.forbids_recompile(error):
        where = reasons[0].where
    else:
        ran = Stack.from_traceback(error.__traceback__).filter(_settings.frame_filter)
        where = made_at(traced_stack(error)) or blamed_in(error) or made_at(Stack(ran) or call)
    name, message = name_of_type(type(error)), torch_api.own_words_of(error)
    detail = f"{name}: {message}"
    failed = Finding("failed", name, where, detail, advice=advice_in(error), error_message=message)
    places = (place for link in chain_of(error, None) for place in places_in(link))
    return failed._replace(places=tuple(dict.fromkeys(places)))


def fallback(error: BaseException, failed: Finding) -> Finding:
    """Turns a failed compile into the eager fallback that it is if Dynamo swallows the error."""
    message = ""
    if dynamo.hits_recompile_limit(error):
        cause = "the recompile limit was hit"
    elif dynamo.is_a(error, "Unsupported", "UserError", "SkipFrame"):
        # After these, Dynamo runs the frame eagerly even without `suppress_errors`.
        cause = f"the frame was skipped: {torch_api.headline_of(torch_api.own_words_of(error))}"
    else:
        cause = f"an error was suppressed: {failed.name}"
        message = failed.error_message
    name = f"It runs eagerly, because {cause}"
    return failed._replace(kind="eager", name=name, error_message=message)
