"""How a feature declares what it patches in torch, and what it assumes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import torch

from .._faults import Callback
from .._internals.target import Target


@dataclass(frozen=True, eq=False)
class Patch:
    """Callbacks around each call of a target.

    - `instead(*args)` returns the call's result, or NotImplemented to let the call go on.
    - `before(*args)` returns a state, or None to hear no more of this call. A scope that it
      opens with `enter_scope` lasts until the call and its callbacks have ended, however they do.
    - `after(result, *args)` returns None, or another result.
    - `failed(error, *args)` sees the exception, which then goes on.

    With a `before`, the last two get its state in place of `*args`. In each callback, the calling
    frame is the target's caller, and parameters have the target's names, since any of them may
    come by keyword. An exception from a callback becomes a warning.

    An `outermost` patch wraps the others on its target, so that they see the scope that it opens.
    A target such as "module:imported.function" is wrapped for that module's calls alone.
    For a native attribute, such as `Tensor.data`, reading it counts as the call.
    """

    target: Target
    instead: Callback | None = None
    before: Callback | None = None
    after: Callback | None = None
    failed: Callback | None = None
    outermost: bool = False

    @property
    def callbacks(self) -> dict[str, Callback | None]:
        return {name: getattr(self, name) for name in ("instead", "before", "after", "failed")}


class Part:
    """Patches that work only together, and what they assume of torch.

    It takes patches, and other parts whose contents it includes. A patch that several parts or
    hooks include is applied once.

    - `assumes`: what the callbacks rely on, besides their own targets.
    - `called_natively`: Python functions that the extension or torch calls without a wrapper of
      ours around them. Like callbacks, they are hidden from Dynamo.
    - `gives`: for a hook's extra, what the user loses without it.
    - `since`: the first release that can support it. An older one is no cause to warn.
    - `finds`: a kind of finding that goes unseen without it, so that no limit on it may pass.
    """

    def __init__(
        self,
        *contents: "Patch | Part",
        assumes: Iterable[Target] = (),
        called_natively: Iterable[Callback] = (),
        gives: str = "",
        since: str = "",
        finds: str = "",
    ) -> None:
        self.patches: list[Patch] = []
        self.assumes, self.called_natively = [*assumes], [*called_natively]
        self.gives, self.since, self.finds = gives, since, finds
        for each in contents:
            if isinstance(each, Patch):
                self.patches.append(each)
            else:
                self.patches += each.patches
                self.assumes += each.assumes
                self.called_natively += each.called_natively

    @property
    def is_too_new(self) -> bool:
        return bool(self.since) and torch.__version__ < f"{self.since}.dev0"


@dataclass(frozen=True)
class Hook:
    """All that one feature patches. It stays off without its core, but not for a missing extra."""

    name: str
    core: Part
    extras: tuple[Part, ...] = ()
    # Such a hook is not for `install`. Its block turns it on, with the hooks that it `needs`.
    is_for_a_block: bool = False
    needs: tuple[str, ...] = ()
    # Extras that this feature adds to an earlier hook, by that hook's name.
    adds_to: Mapping[str, Part] = field(default_factory=dict)
    # Called whenever hooks or blocks come or go, before the patches change.
    on_change: Callable[[], None] | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.core, *self.extras

    @property
    def patches(self) -> list[Patch]:
        return [patch for part in self.parts for patch in part.patches]
