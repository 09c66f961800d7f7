"""Says why some parameters get no gradient. Those with the same reason stand together."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from ..._findings import Finding
from ..._findings.provenance import NO_KNOWN_LINE, Provenance
from .._layers.names import Layer
from .._layers.running import RunningLayers
from .._layers.variables import made_in_source
from .._notes import Note, folded
from .._stacks import current
from .cuts import UNSEEN, Cut
from .parameters import ParameterRecord, Parameters, Use

_MOST_NAMES, _MOST_FRAMES = 4, 4


class Reason(NamedTuple):
    words: str  # A sentence, without its end. The line follows it.
    where: Provenance = NO_KNOWN_LINE


class Loss(NamedTuple):
    """Parameters that have lost their gradient for one reason."""

    names: tuple[str, ...]
    reason: Reason

    def finding(self) -> Finding:
        words, where = self.reason
        name = ", ".join(self.names)
        return Finding("lost_gradient", name, where, f"{words}.", other_names=self.names)

    def note(self, verb: str = "got no gradient") -> Note:
        words, where = self.reason
        names = ", ".join(self.names[:_MOST_NAMES])
        if more := len(self.names[_MOST_NAMES:]):
            names += f" and {more:,} more"
        sentence = f"{names} {verb}. {words}{':' if where else '.'}"
        note = Note("\n".join([sentence, *(folded(each, _MOST_FRAMES) for each in where.stacks)]))
        note.places = tuple((sentence, stack) for stack in where.stacks)
        note.leads_back_to = where
        return note


class Reasons:
    def __init__(self, parameters: Parameters, layers: RunningLayers) -> None:
        self._parameters, self._layers = parameters, layers

    def losses(
        self, lost: list[ParameterRecord], cuts: Mapping[Cut, int], first_pass: int = 0
    ) -> list[Loss]:
        """`cuts` are those whose values have reached a loss since the pass of that number."""
        seen = {x: used for x in lost if (used := self._parameters.as_used(x))}
        reasons = {
            x: _reasons_for([cut for cut, bits in cuts.items() if bits & seen.get(x, x).bit])
            for x in lost
        }
        uncut = [each for each in seen if not reasons[each]]
        unused = {each for each in uncut if seen[each].last_used_in < first_pass}
        aside = {each for each in uncut if seen[each].is_only_used_aside}
        in_use, at_work = (
            self._layers_with_others_than(unused | aside),
            self._layers_with_others_than(uncut),
        )
        # If a whole module has no other use, it has only been logged.
        unused |= {each for each in aside if each.layer and each.layer.today() not in in_use}
        for each in uncut:
            reasons[each] = [
                self._unused(each, in_use) if each in unused else _unreached(seen[each], at_work)
            ]
        names: dict[Reason, list[str]] = {}
        for each in lost:
            for reason in reasons[each] or [Reason("What cuts it off is not known")]:
                names.setdefault(reason, []).append(self._parameters.name_of(each))
        return [Loss(tuple(own), reason) for reason, own in names.items()]

    def _layers_with_others_than(self, records: Iterable[ParameterRecord]) -> set[Layer]:
        """The modules that have any other parameter, themselves or in a child."""
        others = set(self._parameters.listed.values()) - set(records)
        owners = {*self._parameters.frozen, *(each.layer for each in others if each.layer)}
        return {outer for layer in owners for outer in self._outwards_from(layer)}

    def _outwards_from(self, layer: Layer | None) -> Iterator[Layer]:
        while layer:
            yield (layer := layer.today())
            layer = self._layers.parent_of(layer)

    def _unused(self, record: ParameterRecord, in_use: set[Layer]) -> Reason:
        chain = list(self._outwards_from(record.layer))
        idle = [each for each in chain if each not in in_use]
        words, where = "Nothing has used it", NO_KNOWN_LINE
        if idle:
            words = "Its module was never called"
            where = made_in_source(self._layers, idle[-1])
        elif chain:
            where = made_in_source(self._layers, chain[0], record.name)
        if not where and chain and chain[-1] in self._parameters.variables:
            where = self._parameters.variables[chain[-1]]
        return Reason(f"{words}. It is made here" if where else words, where)


def _reasons_for(cuts: list[Cut]) -> list[Reason]:
    def words(number: int, cut: Cut) -> str:
        among = f" (candidate {number} of {len(cuts)})" if len(cuts) > 1 else ""
        if cut.by == UNSEEN:
            return f"It is cut off here or before: this line gets a detached copy{among}"
        return f"It {'may be' if among else 'is'} cut off by {cut.by}{among}"

    return [Reason(words(number, cut), cut.where) for number, cut in enumerate(cuts, start=1)]


def _unreached(record: ParameterRecord, at_work: set[Layer]) -> Reason:
    """Names the call of the outermost module that is all in vain, or else the use itself."""
    where, calls, _ = record.first_use or Use(NO_KNOWN_LINE)
    for layer, frames in calls:
        if layer.today() not in at_work and (call := current.call_site(frames).where):
            where = call
            break
    return Reason("Its result never reaches the loss", where)
