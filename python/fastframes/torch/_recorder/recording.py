"""Every origin made inside a `record()` block, and the reports on them."""

import itertools
import os
from collections.abc import Hashable, Iterator
from typing import Protocol, TextIO

from ..._findings import (
    Compile,
    CompileRecord,
    Failure,
    Finding,
    Kernel,
    Origin,
    Profile,
    Report,
    Step,
    Watched,
)
from ..._findings.costs import COMPILE_SECONDS, by_line, by_module, by_phase
from ..._findings.kinds import KINDS
from .. import _faults
from .._origins import as_origins
from . import describe, uncompiled
from .advice import edits_for
from .journal import Log


class Measuring(Protocol):
    """What a recording asks of the profiler of its block."""

    def result(self) -> Profile: ...
    def times_of_kernels(self) -> dict[Hashable, tuple[int, float]]: ...
    def end_step(self) -> None: ...


class Recording:
    """What was traced inside one `record()` block. It holds only text and stacks."""

    def __init__(self) -> None:
        self._log = Log()
        self._failure: Failure | None = None
        self._profiler: Measuring | None = None

    @property
    def origins(self) -> list[Origin]:
        """The nodes, unbacked symbols, guards (Dynamo's too) and runtime asserts."""
        return self._origins_of(*_kinds_with_origins())

    @property
    def graph_breaks(self) -> list[Origin]:
        """The graph breaks, each named by its reason."""
        return self._origins_of("graph_break")

    @property
    def recompiles(self) -> list[Origin]:
        """The recompiles, each named by the guard that the closest cached version failed."""
        return self._origins_of("recompile")

    @property
    def cudagraph_skips(self) -> list[Origin]:
        """What kept a graph or one operation out of a CUDA graph, each named by torch's reason."""
        return self._origins_of("cudagraph_skip")

    @property
    def nans(self) -> list[Origin]:
        """Under `find_nans`: each line that has made a NaN that escaped, or an infinite loss."""
        return self._origins_of("nan")

    @property
    def lost_gradients(self) -> list[Origin]:
        """Under `find_lost_gradients`: each cause so far, named by its parameters."""
        return self._origins_of("lost_gradient")

    @property
    def compiles(self) -> list[Compile]:
        """Dynamo's compiles and the exports, in order, failed and abandoned ones too."""
        return list(map(_as_compile, self._records()))

    @property
    def kernels(self) -> list[Kernel]:
        """Inductor's kernels, forward and backward, under their names in its generated code."""
        return [_as_kernel(each) for each in self._findings() if each.kind == "kernel"]

    @property
    def steps(self) -> list[Step]:
        """The steps that have ended. Only a recording from `profile` has any."""
        profile = self._profile()
        return [Step(*each[:4]) for each in profile.steps.records] if profile else []

    def step(self) -> None:
        """End a step. Once this has been called, nothing else ends one."""
        for end_step in dict.fromkeys(search.end_step for search in self._log.searches):
            end_step()
        if self._profiler is not None:
            self._profiler.end_step()

    def seconds_by_line(self) -> dict[tuple[str, int], float]:
        """Compile time by innermost line, the slowest first. Time of no line is left out."""
        return self.by_line(COMPILE_SECONDS)

    def by_line(
        self, measure: str, *, phase: str | None = None, callees: bool = False, steady: bool = False
    ) -> dict[tuple[str, int], float]:
        """The amount of a measure, such as "compile_seconds", for each line, the largest first.

        Only a recording from `profile` has the others: "run_seconds", "device_seconds",
        "allocated_bytes", "saved_bytes", "peak_bytes" and "growth_bytes".

        `phase` keeps only that phase. With `callees`, a line also has the cost of all that it
        calls, counted once. With `steady`, the amount is the mean of a step, without start-up and
        the steps that compile.
        """
        compiles = [] if steady else self._records()
        costs = Report("", [], compiles=compiles, profile=self._profile(steady)).costs()
        lines = by_line(costs, measure, phase=phase, callees=callees).items()
        return {
            (place.filename, place.lineno or 0): line.amount
            for place, line in lines
            if place and not place.only_started
        }

    def by_module(
        self, measure: str, *, phase: str | None = None, callees: bool = False, steady: bool = False
    ) -> dict[str, float]:
        """Like `by_line`, for each module of a profile, by a name such as "layers.3.mlp".

        With `callees`, a module also has the cost of its children.
        """
        costs = profile.modules if (profile := self._profile(steady)) else ()
        modules = by_module(costs, measure, phase=phase, callees=callees)
        return {name: module.amount for name, module in modules.items()}

    def at(
        self, file: str | os.PathLike[str], line: int | None = None, *, callees: bool = False
    ) -> list[Origin]:
        """All that a line made, or a whole file; with `callees`, also through what it called.

        `file` is a path, or the end of one, such as "model.py".
        """
        if line is not None and (not isinstance(line, int) or isinstance(line, bool)):
            raise TypeError(f"line must be an int or None, not {type(line).__name__}")
        exact = (os.fspath(file), os.path.abspath(file))
        ending = os.sep + os.path.normpath(file)
        return [
            origin
            for origin in self._origins_of(*KINDS)
            if any(
                line in (None, frame.lineno)
                and (frame.filename in exact or frame.filename.endswith(ending))
                for frame in (origin.stack if callees else origin.stack[-1:])
            )
        ]

    def check(self, *, min_compiles: int | None = None, **most: int | None) -> None:
        """Raise an AssertionError, with lines and reasons, if there are more of any than given.

        The limits are `graph_breaks`, `recompiles`, `specializations`, `cudagraph_skips`, `nans`,
        `lost_gradients` and `eager`, which counts the functions that Dynamo gave up on.
        `min_compiles` is the fewest compiles and exports that must have succeeded: by default 1 if
        anything of theirs but recompiles is limited. For the others, None sets no limit. If the
        recording may have missed something, this raises a RuntimeError rather than pass.
        """
        from ...report import _gate, _notebooks

        limits = _gate.checked_limits({**most, "min_compiles": min_compiles})
        report = _notebooks.with_cell_names(self._bare_report())
        if breaches := _gate.breaches(report, limits):
            raise AssertionError(breaches)
        if doubt := _gate.doubt(report, limits):
            raise RuntimeError(f"fastframes cannot check this recording: {doubt}")

    def print_summary(self, file: TextIO | None = None, *, redact: bool = False) -> None:
        """Print the table of lines, by default on standard error."""
        from ...report import _terminal

        _terminal.print_report(self._report(redact), file)

    def save_json(self, path: str | os.PathLike[str], *, redact: bool = False) -> None:
        """Write a report that `fastframes report` can render later."""
        from ...report import _json_format, _output

        _output.write_whole(path, _json_format.dumps(self._report(redact)))

    def save_html(self, path: str | os.PathLike[str], *, redact: bool = False) -> None:
        """Write the page, as one self-contained file."""
        from ...report import _output, _page

        _output.write_whole(path, _page.render([self._report(redact)]))

    def save_speedscope(self, path: str | os.PathLike[str], *, redact: bool = False) -> None:
        """Write each measure as a flame graph, in speedscope's format."""
        from ...report import _output, _speedscope

        _output.write_whole(path, _speedscope.dumps([self._report(redact)]))

    def _repr_html_(self) -> str:
        from ...report import _page

        return _page.render_for_notebook(self._report(redact=False))

    def __iter__(self) -> Iterator[Origin]:
        return iter(self.origins)

    def __repr__(self) -> str:
        return f"<Recording of {len(self.origins)} origins>"

    def _profile(self, steady: bool = False) -> Profile | None:
        profile = self._profiler.result() if self._profiler else None
        return profile.in_a_steady_step() if profile and steady else profile

    def _findings(self) -> list[Finding]:
        uncompiled.settle()
        indexes = {job: index for index, job in enumerate(self._log.compiles)}
        times, findings = self._profiler.times_of_kernels() if self._profiler else {}, []
        edits = edits_for(list(self._log.compiles))
        for _, job, finding, key in list(self._log.entries):
            if finding.kind == "recompile" and job in edits:
                finding = finding._replace(advice=edits[job].words, code=edits[job].code)
            if key in times:
                finding = finding._replace(calls=times[key][0], seconds=times[key][1])
            findings.append(
                finding._replace(graph=job.title, compile=indexes.get(job)) if job else finding
            )
        findings += self._still_searched()
        return list(map(self._as_launched, findings)) if self._log.choices else findings

    def _as_launched(self, finding: Finding) -> Finding:
        """Renames a multi-kernel's finding after the kernel that it has picked."""
        names = (finding.name, *finding.other_names)
        for multi_kernel, picked in itertools.product(finding.other_names, names):
            if (multi_kernel, picked) in self._log.choices:
                others = tuple(name for name in names if name != picked)
                return finding._replace(name=picked, other_names=others)
        return finding

    def _origins_of(self, *kinds: str) -> list[Origin]:
        findings = [entry.finding for entry in list(self._log.entries)] + self._still_searched()
        return list(as_origins(each for each in findings if each.kind in kinds))

    def _still_searched(self) -> list[Finding]:
        return [each for search in list(self._log.searches) for each in search.findings()]

    def _watched(self, has_profile: bool) -> Watched:
        own = Watched(("compiles", "time", "memory") if has_profile else ("compiles",))
        searches = (search.watched() for search in list(self._log.searches))
        return Watched.together([own, self._log.watched, *searches])

    def _records(self) -> list[CompileRecord]:
        return [job.record() for job in self._log.compiles]

    def _bare_report(self, title: str = "recording") -> Report:
        profile = self._profile()
        return Report(
            title,
            self._findings(),
            failure=self._failure,
            compiles=self._records(),
            gap=self._log.gap,
            missing=list(self._log.missing),
            lacks=frozenset(self._log.lacks),
            profile=profile,
            watched=self._watched(profile is not None),
        )

    def _report(self, redact: bool) -> Report:
        from ...report import _build

        report = self._bare_report()
        report.rank = _build.torchrun_rank()
        return _build.completed(report, redact=redact)

    def _fail_with(self, error: BaseException) -> None:
        """Notes the error that ends the block. A fault of ours must not take its place."""
        try:
            self._failure = describe.failure(error)
        except Exception as fault:
            _faults.report(("recorder",), "a recording's end", fault)


def _kinds_with_origins() -> list[str]:
    return [name for name, kind in KINDS.items() if kind.origin]


def _as_kernel(finding: Finding) -> Kernel:
    return Kernel(finding.name, list(finding.where.stacks), finding.phase)


def _as_compile(record: CompileRecord) -> Compile:
    reasons, phases = list(as_origins(record.reasons)), by_phase(record.costs)
    return Compile(
        record.id, record.function, record.call, reasons, record.outcome, record.why, phases
    )
