"""Notes on the errors of running generated code. The `errors` and `passes` hooks both bring them.

Every callback here waits for a failure, so a call that succeeds runs no Python code of ours.
"""

import sys
from typing import Any

from torch.autograd.function import BackwardCFunction

from .. import _run_errors, _settings
from .patch import Patch, wrap


def _call_failed(error: BaseException, /, *args: object, **kwargs: object) -> None:
    if not _settings.active_hooks.isdisjoint(("errors", "passes")):
        _run_errors.annotate(error)


def _module_call_failed(*args: object, **kwargs: object) -> None:
    """A GraphModule walks the traceback of every error, before it may cut that traceback off."""
    if (error := sys.exc_info()[1]) is not None:
        _call_failed(error)


_COMPILED_GRAPH = Patch("a compiled graph", failed=_call_failed)


def _installed_global(_: None, output_graph: Any, name: str, value: Any) -> None:
    """Backends call a graph's `forward` directly, past the module's own error handler."""
    if name.startswith("__compiled_fn") and callable(value) and not output_graph.export:
        output_graph.global_scope[name] = wrap(value, _COMPILED_GRAPH, ("errors", "passes"))


def patches() -> list[Patch]:
    backward = [name for name in ("apply", "apply_boxed") if name in vars(BackwardCFunction)]
    return [
        Patch("torch.fx.graph_module:traceback.walk_tb", before=_module_call_failed),
        *(
            Patch(f"torch.autograd.function:BackwardCFunction.{name}", failed=_call_failed)
            for name in backward
        ),
        Patch(
            "torch._dynamo.output_graph:OutputGraph.install_global_unsafe", after=_installed_global
        ),
    ]
