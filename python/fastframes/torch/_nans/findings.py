"""One block's findings: each line whose NaN has escaped, with its first step and a count."""

from collections.abc import Hashable
from dataclasses import dataclass

from ..._findings import Finding, Watched
from ..._findings.costs import place_of
from ..._findings.provenance import NO_KNOWN_LINE
from .._notes import joined
from .._watching.watcher import Watcher
from . import notes
from .producers import HowProduced, Producer
from .tracker import Escape


@dataclass
class _Source:
    first: Escape  # With one producer.
    times: int = 1


class NanLog:
    def __init__(self, watcher: Watcher, stops: bool) -> None:
        self.stops, self.end_step = stops, watcher.steps.end_step
        self._layers, self._counts = watcher.layers, watcher.counts
        self._operations_before = watcher.counts.operations
        self._by_line: dict[Hashable, _Source] = {}
        self._has_spoilt_model = False

    def add(self, escape: Escape, producer: Producer, is_new: bool) -> bool:
        """Returns whether its line is new. `is_new` is false if this NaN has escaped before."""
        is_unseen = producer.how is HowProduced.UNSEEN
        if is_unseen and self._has_spoilt_model:  # It has come back, as from another rank's shard.
            return False
        self._has_spoilt_model |= not is_unseen and escape.into in ("a gradient", "a parameter")
        # One that was not seen being made is met at ever more lines as it spreads.
        line = None if is_unseen else place_of(producer.site.where), is_unseen
        if source := self._by_line.get(line):
            source.times += is_new
        else:
            self._by_line[line] = _Source(escape._replace(producers=(producer,)))
        return source is None

    def watched(self) -> Watched:
        return Watched(("NaNs",), operations=self._counts.operations - self._operations_before)

    def findings(self) -> list[Finding]:
        return list(map(self._finding_for, list(self._by_line.values())))

    def _finding_for(self, source: _Source) -> Finding:
        into, (producer,), noun, _ = source.first
        layer = f" in layer {self._layers.name_of(producer.layer)}" if producer.layer else ""
        name = (
            f"A{source.first.subject[1:]} {notes.what_made(producer, leads_to_line=False)}{layer}"
        )
        times = "once" if source.times == 1 else f"{source.times:,} times"
        if step := notes.step_of(producer):
            times += f", {'first ' * (source.times > 1)}{step}"
        values = notes.values_of(producer)
        detail = f"That happened {times}, and it reached {into}." + f" It gave {values}." * bool(
            values
        )
        is_unseen = producer.how is HowProduced.UNSEEN
        where = NO_KNOWN_LINE if is_unseen else producer.site.where
        places = joined(notes.notes_about((producer,), self._layers, noun)).places
        others = tuple(place for place in places if not any(place[1] is s for s in where.stacks))
        return Finding("nan", name, where, detail, calls=source.times, places=others)
