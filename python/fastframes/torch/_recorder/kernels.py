"""Records Inductor's kernels."""

from typing import Any

from ..._findings import Finding
from .._hooks import Part, Patch
from .._inductor.compiled import source_map_of
from .._inductor.source_map import MapEntry
from .._inductor.torch_api import inductor, wrapper_code
from .._side_table import SideTable
from . import compiles, jobs, torch_api
from .journal import journal

# For each recorded graph, a list of its one job. AOTInductor's graphs have an empty list.
_jobs_by_graph: SideTable[list[jobs.Job]] = SideTable()


def job_of(compiled: object) -> jobs.Job | None:
    """Returns the compile that made a compiled graph, if a recording saw it."""
    found = _jobs_by_graph.get(compiled)
    return found[0] if found else None


def after_first_use(
    _: None, compiled: Any, example_inputs: object, constants: object, graph_kwargs: Any
) -> None:
    _record_kernels(compiled, graph_kwargs)


def after_graph(compiled: object, *args: object, **graph_kwargs: object) -> None:
    if inductor.is_ahead_of_time(compiled):
        _record_kernels(compiled, graph_kwargs)


def _record_kernels(compiled: Any, graph_kwargs: Any) -> None:
    if _jobs_by_graph.get(compiled) is not None:
        return
    job = jobs.running_job()
    _jobs_by_graph[compiled] = [job] if job else []
    source_map = source_map_of(compiled)
    kernels = source_map.of_kind("kernel")
    if not source_map.is_known:
        kernels = [MapEntry("kernel", name, ()) for name in wrapper_code.kernel_names_in(compiled)]
    phase = "backward" if torch_api.is_backward(graph_kwargs) else "forward"
    for index, kernel in enumerate(kernels):
        detail = kernel.shapes if kernel.where else source_map.why_missing
        operator = wrapper_code.operator_called_as(kernel.key)
        profiled = wrapper_code.profiled_name(compiled, graph_kwargs, kernel.key)
        names = tuple(filter(None, (*kernel.other_names, operator, profiled)))
        finding = Finding(
            "kernel", kernel.key, kernel.where, detail, phase=phase, other_names=names
        )
        journal.add(finding, key=(source_map.number, index))


def note_choice(multi_kernel_name: str, picked_kernel_name: str) -> None:
    journal.note_choice(multi_kernel_name, picked_kernel_name)


PATCHES = Part(
    Patch(inductor.POST_COMPILE, after=after_first_use),
    Patch(
        inductor.COMPILE_GRAPH,
        after=after_graph,
        failed=compiles.after_failed_graph,
        outermost=True,
    ),
    assumes=(wrapper_code.SOURCE,),
    gives="Inductor's kernels",
    since=inductor.FIRST_RELEASE,
)
CHOICES = Part(
    Patch(inductor.MULTI_KERNEL.member("record_choice"), before=note_choice),
    gives="the kernels that multi-kernels pick",
    since=inductor.FIRST_RELEASE,
)
