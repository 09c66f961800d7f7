"""The `shapes` hook: stacks for a ShapeEnv's unbacked symbols, guards and runtime asserts."""

import sys
from typing import Any

from ..._core import Stack
from .. import _capture
from .._stand_in import CapturedStack
from .._user_location import relocated
from .patch import Patch

SHAPES = "torch.fx.experimental.symbolic_shapes"
SYMBOL_MAKERS = [
    f"{SHAPES}:ShapeEnv.create_unbacked_sym{kind}" for kind in ("int", "float", "bool")
]


def _made_symbol(_: object, shape_env: Any, *args: object, **kwargs: object) -> None:
    newest = next(reversed(shape_env.var_to_stack))
    shape_env.var_to_stack[newest] = CapturedStack(_capture.full_frames(1))


def _made_assert(_: None, runtime_assert: Any, *args: object, **kwargs: object) -> None:
    object.__setattr__(runtime_assert, "stack", CapturedStack(_capture.full_frames(1)))


def _made_location(result: tuple[Any, str], *args: object, **kwargs: object) -> object:
    # An error's own text stays as it is; the `errors` hook adds a note to it.
    if sys._getframe(1).f_code.co_name == "_make_data_dependent_error":
        return None
    location, *others = result
    return relocated(location, _capture.full_frames(1)), *others


def _format_all(tbs: Any) -> object:
    if not isinstance(tbs, list | tuple) or not any(isinstance(tb, Stack) for tb in tbs):
        return NotImplemented
    return [tb.format() for tb in tbs]


FORMAT_ALL = Patch("torch.utils._traceback:CapturedTraceback.format_all", instead=_format_all)


def patches() -> list[Patch]:
    return [
        *(Patch(maker, after=_made_symbol) for maker in SYMBOL_MAKERS),
        Patch(f"{SHAPES}:RuntimeAssert.__init__", after=_made_assert),
        Patch(f"{SHAPES}:ShapeEnv._get_stack_summary", after=_made_location),
        FORMAT_ALL,
    ]
