"""What a profile says of its steps and of growing memory, for the summary and the page."""

import statistics
from collections import Counter
from collections.abc import Iterator

from .._core import Stack
from .._findings import Profile, Report
from .._findings.costs import COMPILE_SECONDS, DEVICE_SECONDS, PEAK_BYTES, RUN_SECONDS
from .._findings.steps import ACTIVITIES, Leak, StepRecord
from ._lines import is_in_library
from ._remarks import Remark, Section, innermost_frames
from ._words import counted, numbers_text, quantity

_ACTIVITY_NAMES = {"data": "waiting for data", "other": "the rest"}
_MOST_LEAKS = 3
_LATER_PEAK = 1.5  # Times the highest in any step.


def steps_section(report: Report, profile: Profile) -> Section | None:
    if not profile.steps.records:
        return None
    whose = f" of {profile.whose}" if profile.whose else ""
    steady = profile.steps.steady
    remarks: list[Remark] = []
    if steady:
        heading = f"A steady step{whose} takes {_seconds(sum(profile.steps.split))}"
        remarks += _on_steady_steps(profile, steady)
    else:
        heading = f"No step{whose} was steady"
        remarks.append(
            Remark(f"Each ends with {profile.steps.ended_by}. Step 0 and compiles do not count.")
        )
    return Section(heading, [*remarks, *_on_start_up(report, profile), *_on_slow_steps(profile)])


def _on_steady_steps(profile: Profile, steady: list[StepRecord]) -> Iterator[Remark]:
    total = sum(profile.steps.split) or 1
    parts = (
        f"{_ACTIVITY_NAMES.get(name, name)} {_seconds(seconds)} ({seconds / total:.0%})"
        for name, seconds in zip(ACTIVITIES, profile.steps.split, strict=False)
        if seconds >= total / 200
    )
    yield Remark(", ".join(parts))
    own = (cost for cost in profile.costs if cost.measure == DEVICE_SECONDS and not cost.thread)
    if on_device := sum(cost.steady for cost in own):
        yield Remark(f"Those are the host's times. The device works for {_seconds(on_device)}.")
    which = numbers_text("step", (each.number for each in steady))
    yield Remark(f"That is the mean of {which}. Each ends with {profile.steps.ended_by}.")


def _on_start_up(report: Report, profile: Profile) -> Iterator[Remark]:
    first = profile.steps.records[0]
    if first.number == 0:
        by_line: dict[Stack, float] = {}
        count = len(profile.steps.steady)
        for cost in profile.costs:
            if cost.measure == RUN_SECONDS and not cost.thread:
                own = [frame for frame in cost.where.stack if not is_in_library(frame.filename)]
                line = Stack(own[-1:])
                by_line[line] = by_line.get(line, 0) + cost.amount - count * cost.steady
        line = max(by_line, key=by_line.__getitem__, default=Stack())
        seconds = first.seconds - first.compile_seconds
        # The sums also have what follows the last step, so one above start-up's may be that.
        is_sure = line and seconds / 3 <= by_line[line] <= seconds * 1.01
        most = f", {_seconds(by_line[line])} of it at" if is_sure else "."
        yield Remark(
            f"Start-up, with step 0, took {_seconds(seconds)}{most}", (*line,) if is_sure else ()
        )
    if compiling := [each for each in profile.steps.records if each.compile_seconds]:
        seconds = sum(cost.amount for cost in report.costs() if cost.measure == COMPILE_SECONDS)
        seconds = min(seconds or 1e9, sum(each.compile_seconds for each in compiling))
        which = numbers_text("step", (each.number for each in compiling))
        yield Remark(f"Compiling took {_seconds(seconds)}, in {which}.")


def _on_slow_steps(profile: Profile) -> Iterator[Remark]:
    seconds = {each.number: each.seconds for each in profile.steps.steady}
    usual = statistics.median_low(seconds.values()) if seconds else 0
    alike: dict[Stack, list[tuple[int, float]]] = {}
    for number, stack, extra in profile.steps.slow:
        if number in seconds:
            alike.setdefault(stack, []).append((number, extra))
    for stack, ((number, extra), *others) in alike.items():
        text = f"Step {number} took {_seconds(seconds[number])}, where most take {_seconds(usual)}"
        if others:
            text += f", and so did {numbers_text('step', (n for n, _ in others))}"
        blame = f"{_seconds(extra)} of the extra time is at" if stack else "No one line made it so."
        yield Remark(f"{text}. {blame}", innermost_frames(stack)[:2])


def growth_section(profile: Profile) -> Section | None:
    if len(profile.steps.records) < 3:
        return None
    if not profile.leaks:
        last = profile.steps.records[-1]
        held, peak = _bytes(last.held_bytes), _bytes(last.peak_bytes)
        text = f"The last step ended with {held} of tensors and arrays, after a peak of {peak}."
        later = list(_on_later_peak(profile))
        return Section(
            "Memory does not grow" + " in the steps" * bool(later), [Remark(text), *later]
        )
    by_process = Counter[str]()
    for each in profile.leaks:
        by_process[each.whose] += round(each.bytes_per_step)
    total = max(by_process.values())
    remarks = [remark for each in profile.leaks[:_MOST_LEAKS] for remark in _on_leak(each)]
    if others := profile.leaks[_MOST_LEAKS:]:
        rest = _bytes(sum(each.bytes_per_step for each in others))
        remarks.append(Remark(f"{counted(len(others), 'other')} add {rest}."))
    return Section(f"Memory grows by {_bytes(total)} in each step", remarks)


def _on_later_peak(profile: Profile) -> Iterator[Remark]:
    """What follows the last step, such as an evaluation, belongs to no step."""
    held = [cost for cost in profile.costs if cost.measure == PEAK_BYTES and not cost.thread]
    peak = sum(cost.amount for cost in held)
    if peak > _LATER_PEAK * max(each.peak_bytes for each in profile.steps.records):
        most = max(held, key=lambda cost: cost.amount)
        text = f"After the last step it rose to {_bytes(peak)}, {_bytes(most.amount)} of it from"
        yield Remark(
            text if most.where else f"{text} no known line.", innermost_frames(most.where.stack)[:2]
        )


def _on_leak(leak: Leak) -> Iterator[Remark]:
    amount = _bytes(leak.bytes_per_step) + (" on the host" if leak.is_on_host else "")
    amount += f" on {leak.whose}" * bool(leak.whose)
    keeper = f"is kept by `{leak.keeper}`" if leak.keeper else "has a keeper that was not found"
    if len(leak.stored) == 1:
        yield Remark(f"{amount} {keeper}, which is stored at", (leak.stored[0][-1],))
    else:
        yield Remark(f"{amount} {keeper}.")
        yield from (Remark("A candidate for storing it is", (each[-1],)) for each in leak.stored)
    for number, stack in enumerate(leak.made.stacks[:2]):
        yield Remark("and at" if number else "It is made at", innermost_frames(stack)[:2])
    if not leak.made:
        yield Remark("It is made at no known line.")


def _seconds(amount: float) -> str:
    return quantity(amount, "seconds")


def _bytes(amount: float) -> str:
    return quantity(amount, "bytes")
