"""Tells torch's own worker processes from the program's, since they must not be slowed."""

import os
import sys
from collections.abc import Callable

from .._on_import import once_imported
from ._wrapping import wrap

_EVAL_FRAME = "torch._dynamo.eval_frame"


def is_compile_worker() -> bool:
    """Whether this process only runs a compiler for Inductor, and none of the user's code."""
    return os.path.join("torch", "_inductor", "compile_worker", "") in (sys.argv or [""])[0]


def is_loaders_worker(process: object) -> bool:
    target = vars(process).get("_target")
    worker = sys.modules.get("torch.utils.data._utils.worker")
    return worker is not None and target is worker._worker_loop


def before_each_compiled_call(callback: Callable[[], None]) -> None:
    """For a loader's worker, which starts the hooks only if its dataset compiles something."""

    def wrap_calls() -> None:
        wrap(sys.modules[_EVAL_FRAME], "_callback_from_stance", before=lambda _: callback())

    once_imported(_EVAL_FRAME, wrap_calls)


def after_each_batch(callback: Callable[[], None]) -> None:
    fetch = sys.modules["torch.utils.data._utils.fetch"]
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        wrap(fetcher, "fetch", after=lambda *_: callback(), failed=lambda *_: callback())
