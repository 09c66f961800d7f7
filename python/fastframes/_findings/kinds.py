"""The kinds of finding. The gate, the terminal, the page and `diff` all go by this one table."""

from typing import NamedTuple


class Kind(NamedTuple):
    """How the findings of one kind are named, shown and limited."""

    noun: str
    colour: str  # The name of a colour in the page's style sheet.
    # A problem has a section of its own in the summary, under this heading, and stands on the
    # page's overview. Its detail is a message of torch's, which may quote source and paths.
    heading: str = ""
    limit: str = ""  # The argument of `check` and of the marker that limits it.
    origin: str = ""  # The kind under which `recording.origins` lists it.
    constrains_sizes: bool = False  # Whether the summary has it under "Lines that constrain sizes".
    # Whether ranks that run the same program have the same ones, whatever their caches hold.
    is_compared_across_ranks: bool = True
    mode: str = ""  # What a run must have been watched for to show it, if not compiles.

    @property
    def is_problem(self) -> bool:
        return bool(self.heading)


# In the order in which they deserve attention.
KINDS = {
    "nan": Kind("NaN", "red", "NaNs", "nans", is_compared_across_ranks=False, mode="NaNs"),
    "lost_gradient": Kind(
        "lost gradient",
        "red",
        "Lost gradients",
        "lost_gradients",
        is_compared_across_ranks=False,
        mode="gradients",
    ),
    "failed": Kind("failed compile", "red", "Failed compiles"),
    "eager": Kind("eager fallback", "red", "Fell back to eager", limit="eager"),
    "recompile": Kind("recompile", "orange", "Recompiles", limit="recompiles"),
    "graph_break": Kind("graph break", "pink", "Graph breaks", limit="graph_breaks"),
    "cudagraph_skip": Kind(
        "CUDA graph skip", "orange", "Left out of CUDA graphs", limit="cudagraph_skips"
    ),
    "specialization": Kind(
        "specialization", "amber", limit="specializations", origin="guard", constrains_sizes=True
    ),
    "symbol": Kind("unbacked symbol", "purple", origin="symbol", constrains_sizes=True),
    "assert": Kind("runtime assert", "teal", origin="assert", constrains_sizes=True),
    "guard": Kind("guard", "green", origin="guard", constrains_sizes=True),
    "kernel": Kind("kernel", "slate", is_compared_across_ranks=False),
    "node": Kind("node", "blue", origin="node"),
}
# The gate and `diff` list these kinds first, and then any other that has a limit.
_MOST_OFTEN_LIMITED = ("graph_break", "recompile", "specialization")


def limited_kinds() -> dict[str, str]:
    """The kinds that a gate can limit, by the names of their limits."""
    names = dict.fromkeys(
        [*_MOST_OFTEN_LIMITED, *sorted(KINDS, key=lambda name: bool(KINDS[name].mode))]
    )
    return {KINDS[name].limit: name for name in names if KINDS[name].limit}
