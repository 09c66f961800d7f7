"""Turns a JSON document of today's version into a report, and checks the type of each field."""

from typing import Any

from .._core import Frame, Stack
from .._findings import CompileRecord, Finding, Report, Watched
from .._findings.costs import COMPILE_SECONDS, Cost
from .._findings.kinds import KINDS
from .._findings.processes import Collective, Failure, Process, ProcessGroup, ThreadStack
from .._findings.provenance import Answer, Provenance, made_at
from ._json_fields import amount, dicts, expect, optional_int, pick, strings, texts
from ._json_profile import profile_in
from ._json_writer import COMPILE_TEXTS
from ._upgrade import later_kinds

_MOST_RANKS = 1 << 24


def _read_failure(fields: object, stacks: list[Stack]) -> Failure | None:
    if fields is None:
        return None
    item = expect(fields, dict)
    kind, message = texts(item, "type", "message")
    collective = expect(item.get("collective", ""), str)
    cause = pick(stacks, item["cause"]) if "cause" in item else Stack()
    places = _read_places(item, stacks)
    return Failure(kind, message, pick(stacks, item["stack"]), places, collective, cause)


def _read_places(item: dict[str, Any], stacks: list[Stack]) -> tuple[tuple[str, Stack], ...]:
    pairs = (expect(pair, list) for pair in expect(item.get("places", []), list))
    return tuple((expect(sentence, str), pick(stacks, n)) for sentence, n in pairs)


def _read_process(fields: dict[str, Any], stacks: list[Stack]) -> Process:
    def collective(values: object) -> Collective:
        number, name, tensors, stack, time = expect(values, list)
        words = expect(name, str), expect(tensors, str)
        return Collective(expect(number, int), *words, pick(stacks, stack), expect(time, float))

    def group(item: dict[str, Any]) -> ProcessGroup:
        ranks = tuple(expect(rank, int) for rank in expect(item["ranks"], list))
        collectives = tuple(map(collective, expect(item["collectives"], list)))
        return ProcessGroup(expect(item["name"], str), ranks, collectives)

    def thread(item: dict[str, Any]) -> ThreadStack:
        name, inside = texts(item, "name", "inside")
        return ThreadStack(name, pick(stacks, item["stack"]), inside)

    if ((world_size := optional_int(fields["world_size"])) or 0) > _MOST_RANKS:
        raise ValueError(f"{world_size} is no number of ranks")
    return Process(
        id=expect(fields["id"], int),
        rank=optional_int(fields["rank"]),
        world_size=world_size,
        ending=expect(fields["ending"], str),
        time=amount(fields["time"], "seconds since 1970"),
        failure=_read_failure(fields["failure"], stacks),
        handling=_read_failure(fields["handling"], stacks),
        threads=tuple(map(thread, dicts(fields["threads"]))),
        groups=None if fields["groups"] is None else tuple(map(group, dicts(fields["groups"]))),
    )


def _read_watched(fields: dict[str, Any]) -> Watched:
    counts = expect(fields["operations"], int), expect(fields["passes"], int)
    return Watched(tuple(strings(fields["modes"])), *counts)


def _read_frame(fields: list[Any]) -> Frame:
    if len(fields) != 8:
        raise ValueError(f"a frame has 8 fields, not {len(fields)}")
    expect(fields[-1], str)  # Without its text, a frame would read the file that it names.
    return Frame(*fields)


def report_in(document: dict[str, Any]) -> Report:
    frames = [_read_frame(expect(fields, list)) for fields in expect(document["frames"], list)]
    stacks = [
        Stack(pick(frames, index) for index in expect(indexes, list))
        for indexes in expect(document["stacks"], list)
    ]
    starting_lines = {expect(number, int) for number in expect(document["starting_lines"], list)}

    def stack(item: dict[str, Any]) -> Stack:
        return pick(stacks, item["stack"])

    def where(item: dict[str, Any], others: object = ()) -> Provenance:
        found = made_at(stack(item), *(pick(stacks, n) for n in expect(others or [], list)))
        only_started = found and item["stack"] in starting_lines
        return found._replace(answer=Answer.TRACED_FROM) if only_started else found

    def reason(item: dict[str, Any]) -> Finding:
        name, guard = texts(item, "name", "guard")
        return Finding("recompile", name, where(item), guard=guard)

    def compile_of(item: dict[str, Any]) -> CompileRecord:
        name, function, outcome, why = texts(item, *COMPILE_TEXTS)
        reasons = tuple(map(reason, dicts(item["reasons"])))
        costs = (
            Cost(
                COMPILE_SECONDS,
                expect(t["phase"], str),
                where(t),
                amount(t["seconds"]),
                stack(item),
            )
            for t in dicts(item["times"])
        )
        call = optional_int(item.get("call"))
        return CompileRecord(name, function, stack(item), reasons, outcome, why, tuple(costs), call)

    compiles = list(map(compile_of, dicts(document["compiles"])))

    def finding(item: dict[str, Any]) -> Finding:
        if (index := item["compile"]) is not None:
            pick(compiles, index)
        return Finding(
            kind=item["kind"],
            name=expect(item["name"], str),
            where=where(item, item["other_stacks"]),
            detail=expect(item["detail"], str),
            graph=expect(item["graph"], str),
            compile=index,
            phase=expect(item["phase"], str),
            other_names=tuple(strings(item["other_names"])),
            advice=expect(item["advice"], str),
            code=expect(item.get("code", ""), str),
            guard=expect(item["guard"], str),
            error_message=expect(item["error_message"], str),
            rank=optional_int(item.get("rank")),
            calls=expect(item.get("calls", 0), int),
            seconds=amount(item.get("seconds", 0)),
            places=_read_places(item, stacks),
        )

    unrecorded_kinds = later_kinds() - set(strings(document["more_kinds"]))
    return Report(
        title=expect(document["title"], str),
        # A later release may add kinds.
        findings=[
            finding(f) for f in dicts(document["findings"]) if expect(f["kind"], str) in KINDS
        ],
        compiles=compiles,
        gap=expect(document["gap"], str),
        missing=strings(document["missing"]),
        lacks=frozenset(strings(document["lacks"])) | unrecorded_kinds,
        sources={
            filename: {
                int(number): expect(text, str) for number, text in expect(lines, dict).items()
            }
            for filename, lines in expect(document["sources"], dict).items()
        },
        failure=_read_failure(document["failure"], stacks),
        profile=None
        if document["profile"] is None
        else profile_in(expect(document["profile"], dict), frames),
        rank=optional_int(document["rank"]),
        watched=None
        if document["watched"] is None
        else _read_watched(expect(document["watched"], dict)),
        processes=[_read_process(each, stacks) for each in dicts(document["processes"])],
    )
