"""Turns a JSON document of today's version into a report, and checks the type of each field."""

from typing import Any, TypeVar

from .._core import Frame, Stack
from .._findings import CompileRecord, Finding, Operation, Profile, Report, ThreadGroup, Watched
from .._findings.costs import COMPILE_SECONDS, MEASURES, Cost
from .._findings.kinds import KINDS
from .._findings.processes import Collective, Failure, Process, ProcessGroup, ThreadStack
from .._findings.provenance import Answer, Provenance, made_at
from ._json_writer import COMPILE_TEXTS
from ._upgrade import FIRST_KINDS

_MOST = {"seconds": 1e9, "bytes": 1e24, "seconds since 1970": 1e11}
_MOST_RANKS = 1 << 24
_T = TypeVar("_T")


def describe_damage(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def expect(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _pick(table: list[_T], index: object) -> _T:
    if not 0 <= (number := expect(index, int)) < len(table):
        raise IndexError(f"there is no frame, stack or compile number {index}")
    return table[number]


def _dicts(value: object) -> list[dict[str, Any]]:
    return [expect(item, dict) for item in expect(value, list)]


def _texts(item: dict[str, Any], *keys: str) -> list[str]:
    return [expect(item[key], str) for key in keys]


def _strings(value: object) -> list[str]:
    return [expect(item, str) for item in expect(value, list)]


def _optional_int(value: object) -> int | None:
    return None if value is None else expect(value, int)


def _amount(item: dict[str, Any], key: str, unit: str = "seconds") -> float:
    if not (isinstance(item[key], int | float) and 0 <= item[key] < _MOST[unit]):
        raise ValueError(f"{item[key]!r} is no number of {unit}")
    return float(item[key])


def _read_profile(fields: dict[str, Any], stacks: list[Stack]) -> Profile:
    costs = (
        Cost(
            item["measure"],
            expect(item["phase"], str),
            made_at(_pick(stacks, item["stack"])),
            _amount(item, "amount", MEASURES[item["measure"]].unit),
            is_shared=expect(item["shared"], bool),
            thread=expect(item.get("thread", ""), str),
        )
        for item in _dicts(fields["costs"])
        if expect(item["measure"], str) in MEASURES  # A later release may add some.
    )
    operations = (
        Operation(
            expect(item["name"], str),
            expect(item["phase"], str),
            made_at(*(_pick(stacks, number) for number in expect(item["stacks"], list))),
            expect(item["calls"], int),
            _amount(item, "seconds"),
            _amount(item, "device_seconds"),
            expect(item.get("sampled", False), bool),
        )
        for item in _dicts(fields["operations"])
    )
    remarks = tuple(_strings(fields["remarks"]))
    threads = tuple(
        ThreadGroup(
            expect(item["name"], str), expect(item["size"], int), expect(item["only_waited"], bool)
        )
        for item in _dicts(fields.get("threads", []))
    )
    own_seconds = _amount(fields, "own_seconds")
    return Profile(tuple(costs), tuple(operations), own_seconds, remarks, threads)


def _read_failure(fields: object, stacks: list[Stack]) -> Failure | None:
    if fields is None:
        return None
    item = expect(fields, dict)
    kind, message = _texts(item, "type", "message")
    pairs = (expect(pair, list) for pair in expect(item.get("places", []), list))
    places = tuple((expect(sentence, str), _pick(stacks, n)) for sentence, n in pairs)
    is_from_collective = expect(item.get("collective", False), bool)
    return Failure(kind, message, _pick(stacks, item["stack"]), places, is_from_collective)


def _read_process(fields: dict[str, Any], stacks: list[Stack]) -> Process:
    def collective(values: object) -> Collective:
        number, name, tensors, stack, time = expect(values, list)
        texts = expect(name, str), expect(tensors, str)
        return Collective(expect(number, int), *texts, _pick(stacks, stack), expect(time, float))

    def group(item: dict[str, Any]) -> ProcessGroup:
        ranks = tuple(expect(rank, int) for rank in expect(item["ranks"], list))
        collectives = tuple(map(collective, expect(item["collectives"], list)))
        return ProcessGroup(expect(item["name"], str), ranks, collectives)

    def thread(item: dict[str, Any]) -> ThreadStack:
        name, inside = _texts(item, "name", "inside")
        return ThreadStack(name, _pick(stacks, item["stack"]), inside)

    if ((world_size := _optional_int(fields["world_size"])) or 0) > _MOST_RANKS:
        raise ValueError(f"{world_size} is no number of ranks")
    return Process(
        id=expect(fields["id"], int),
        rank=_optional_int(fields["rank"]),
        world_size=world_size,
        ending=expect(fields["ending"], str),
        time=_amount(fields, "time", "seconds since 1970"),
        failure=_read_failure(fields["failure"], stacks),
        threads=tuple(map(thread, _dicts(fields["threads"]))),
        groups=None if fields["groups"] is None else tuple(map(group, _dicts(fields["groups"]))),
    )


def _read_watched(fields: dict[str, Any]) -> Watched:
    counts = expect(fields["operations"], int), expect(fields["nans"], int)
    return Watched(tuple(_strings(fields["modes"])), *counts)


def _read_frame(fields: list[Any]) -> Frame:
    if len(fields) != 8:
        raise ValueError(f"a frame has 8 fields, not {len(fields)}")
    expect(fields[-1], str)  # Without its text, a frame would read the file that it names.
    return Frame(*fields)


def report_in(document: dict[str, Any]) -> Report:
    frames = [_read_frame(expect(fields, list)) for fields in expect(document["frames"], list)]
    stacks = [
        Stack(_pick(frames, index) for index in expect(indexes, list))
        for indexes in expect(document["stacks"], list)
    ]
    starting_lines = {expect(number, int) for number in expect(document["starting_lines"], list)}

    def stack(item: dict[str, Any]) -> Stack:
        return _pick(stacks, item["stack"])

    def where(item: dict[str, Any], others: object = ()) -> Provenance:
        found = made_at(stack(item), *(_pick(stacks, n) for n in expect(others or [], list)))
        only_started = found and item["stack"] in starting_lines
        return found._replace(answer=Answer.TRACED_FROM) if only_started else found

    def reason(item: dict[str, Any]) -> Finding:
        name, guard = _texts(item, "name", "guard")
        return Finding("recompile", name, where(item), guard=guard)

    def compile_of(item: dict[str, Any]) -> CompileRecord:
        name, function, outcome, why = _texts(item, *COMPILE_TEXTS)
        reasons = tuple(map(reason, _dicts(item["reasons"])))
        costs = (
            Cost(
                COMPILE_SECONDS,
                expect(t["phase"], str),
                where(t),
                _amount(t, "seconds"),
                stack(item),
            )
            for t in _dicts(item["times"])
        )
        call = _optional_int(item.get("call"))
        return CompileRecord(name, function, stack(item), reasons, outcome, why, tuple(costs), call)

    compiles = list(map(compile_of, _dicts(document["compiles"])))

    def finding(item: dict[str, Any]) -> Finding:
        if (index := item["compile"]) is not None:
            _pick(compiles, index)
        return Finding(
            kind=item["kind"],
            name=expect(item["name"], str),
            where=where(item, item["other_stacks"]),
            detail=expect(item["detail"], str),
            graph=expect(item["graph"], str),
            compile=index,
            phase=expect(item["phase"], str),
            other_names=tuple(_strings(item["other_names"])),
            advice=expect(item["advice"], str),
            guard=expect(item["guard"], str),
            error_message=expect(item["error_message"], str),
            rank=_optional_int(item.get("rank")),
        )

    unrecorded_kinds = KINDS.keys() - FIRST_KINDS - set(_strings(document["more_kinds"]))
    return Report(
        title=expect(document["title"], str),
        # A later release may add kinds.
        findings=[
            finding(f) for f in _dicts(document["findings"]) if expect(f["kind"], str) in KINDS
        ],
        compiles=compiles,
        gap=expect(document["gap"], str),
        missing=_strings(document["missing"]),
        lacks=frozenset(_strings(document["lacks"])) | unrecorded_kinds,
        sources={
            filename: {
                int(number): expect(text, str) for number, text in expect(lines, dict).items()
            }
            for filename, lines in expect(document["sources"], dict).items()
        },
        failure=_read_failure(document["failure"], stacks),
        profile=None
        if document["profile"] is None
        else _read_profile(expect(document["profile"], dict), stacks),
        rank=_optional_int(document["rank"]),
        watched=None
        if document["watched"] is None
        else _read_watched(expect(document["watched"], dict)),
        processes=[_read_process(each, stacks) for each in _dicts(document["processes"])],
    )
