"""Charges one stretch of the timeline, and torch's events in it, to the accounts."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..._timeline import Spans
from .._internals import kineto
from .._internals.kineto import ALLOCATION, DERIVATIVE, DeviceWork, Event
from .accounts import Account, Books
from .forwards import Forwards
from .sites import Derivative, Site

# Torch converts its times from another clock, so the two may be this many nanoseconds apart.
_SKEW = 1000
_Accounts = tuple[Account, Account] | None  # Payer and holder. None while compiling.


class Fold:
    def __init__(
        self, books: Books, forwards: Forwards, spans: Spans, sites: Sequence[Site | None]
    ) -> None:
        self._books, self._forwards, self._spans, self._sites = books, forwards, spans, sites
        self._forward_threads: dict[int, int] = {}
        self._memory: list[tuple[int, int, int, _Accounts]] = []  # Time, address and size.
        self._derivatives_until = 0
        # For the work on a device: each operator's account and name, and the derivatives by time.
        self._operators: dict[int, tuple[Account, str]] | None = None
        self._derivatives: list[tuple[int, int, Derivative]] = []

    def charge_lines(self) -> None:
        for site, each in zip(self._sites, self._spans.sums, strict=True):
            if site:
                site.accounts(None)[0].nanoseconds += each.nanoseconds
                if site.kernel:
                    tally = site.accounts(None)[0].operations[site.kernel]
                    tally.calls += each.visits
                    tally.nanoseconds += each.nanoseconds

    def charge_events(self, result: Any, backward_starts: list[int], has_device: bool) -> None:
        events = result.events() if backward_starts or has_device else []
        self._forward_threads = kineto.forward_threads(events)
        self._operators = {} if has_device else None
        self._visit(kineto.roots_of(result), None)
        if has_device:
            self.charge_device(kineto.device_work(events))
        self._memory += [(time, 0, 0, None) for time in backward_starts]
        self._memory.sort(key=lambda each: each[0])
        for _, address, size, accounts in self._memory:
            if size < 0:
                self._books.free(address)
            elif not address:
                self._books.start_backward()
            elif accounts:
                accounts[0].allocated += size
                self._books.allocate(address, size, accounts[1])

    def charge_device(self, all_work: Iterable[DeviceWork]) -> None:
        for work in all_work:
            account, name = (self._operators or {}).get(work.operator, (None, ""))
            if account is None and (site := self._site_at(work.launched_at)):
                running = (
                    d for start, end, d in self._derivatives if start <= work.launched_at < end
                )
                account = site.accounts([None, *running][-1])[0]
                name = site.kernel or work.name
                account.operations[name].calls += not site.kernel
            if account:
                account.device_nanoseconds += work.nanoseconds
                account.operations[name].device_nanoseconds += work.nanoseconds

    def _site_at(self, time: int) -> Site | None:
        return self._sites[self._spans.keys[self._spans.index_at(time)]]

    def _accounts_at(self, time: int, derivative: Derivative | None) -> _Accounts:
        site = self._site_at(time)
        return site.accounts(derivative) if site else None

    def _visit(self, events: list[Event], derivative: Derivative | None) -> None:
        for event in events:
            name, start = event.name, event.start_time_ns
            if name == ALLOCATION:
                self._note_memory(event, self._accounts_at(start, derivative))
            elif name.startswith(DERIVATIVE):
                self._visit_derivative(event, name.removeprefix(DERIVATIVE), derivative)
            elif kineto.is_hosts(event):
                self._visit_range(event, name, start, derivative)

    def _visit_range(
        self, event: Event, name: str, start: int, derivative: Derivative | None
    ) -> None:
        duration = event.duration_time_ns
        margin = min(_SKEW, duration // 2)
        first = self._spans.index_at(start + margin)
        site = self._sites[self._spans.keys[first]]
        accounts = site.accounts(derivative) if site else None
        is_derivative = derivative is not None and name == derivative.name
        if not is_derivative and (number := kineto.number_of(event)) >= 0:
            self._forwards.add(event.start_tid, number, accounts and accounts[0])
        holds_lines = self._spans.starts[first + 1] < start + duration - margin
        if is_derivative or holds_lines or "::" not in name:
            self._visit(event.children, derivative)
            return
        if accounts:
            tally = accounts[0].operations[name]
            tally.calls += 1
            tally.nanoseconds += duration
        inside = [event]
        for each in inside:  # It grows as we go.
            if each.name == ALLOCATION:
                self._note_memory(each, accounts)
            else:
                inside += each.children
        if accounts and self._operators is not None:
            ids = (each.correlation_id for each in inside if kineto.is_hosts(each))
            self._operators.update(dict.fromkeys(filter(None, ids), (accounts[0], name)))

    def _visit_derivative(self, event: Event, name: str, outer: Derivative | None) -> None:
        start, end = event.start_time_ns, event.end_time_ns
        function = kineto.function_in(event, name)
        thread = self._forward_threads.get(function.correlation_id, 0)
        forward = self._forwards.find(thread, kineto.number_of(function))
        derivative = Derivative(name, forward, thread not in (0, event.start_tid))
        if self._operators is not None and name == kineto.COMPILED_BACKWARD:
            self._derivatives.append((start, end, derivative))
        if outer is None:  # Two devices may work at once, and the host's time passes only once.
            start = max(start, self._derivatives_until)
            self._derivatives_until = max(end, start)
        self._move_time(start, end, outer, derivative)
        self._visit(event.children, derivative)

    def _move_time(self, start: int, end: int, old: Derivative | None, new: Derivative) -> None:
        starts, keys = self._spans.starts, self._spans.keys
        index = self._spans.index_at(start)
        while index < len(keys) and starts[index] < end:
            time = max(0, min(end, starts[index + 1]) - max(start, starts[index]))
            if site := self._sites[keys[index]]:
                for sign, derivative in ((-1, old), (1, new)):
                    account = site.accounts(derivative)[0]
                    account.nanoseconds += sign * time
                    if site.kernel:
                        account.operations[site.kernel].calls += sign
                        account.operations[site.kernel].nanoseconds += sign * time
            index += 1

    def _note_memory(self, event: Event, accounts: _Accounts) -> None:
        fields = event.extra_fields
        if address := fields.ptr:
            self._memory.append((event.start_time_ns, address, fields.alloc_size, accounts))
