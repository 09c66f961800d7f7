"""The `saving` hook: stacks go through `pickle`, `torch.save`, `torch.package` and `to_folder`."""

import contextlib
import os
import pickle
from pathlib import Path
from typing import Any

from torch.fx import GraphModule, Node
from torch.fx.graph_module import reduce_package_graph_module

from .. import _files, _folder, _stored
from .._restore import Restoration
from .._source_map import running_frames
from . import patched
from .patch import Patch

# They pickle a module to hash it, and a cache key must not depend on stacks.
_COMPILE_CACHES = _files.in_torch("_inductor/", "_functorch/", "_dynamo/")
_PLUMBING = ("__reduce__", "__reduce_ex__", "reducer_override")

_Loading = tuple[Restoration, contextlib.ExitStack]


def _reduced(result: tuple[Any, ...], module: GraphModule, *args: object) -> None:
    callers = (frame.f_code for frame in running_frames() if frame.f_globals is not globals())
    asker = next(
        (c for c in callers if c.co_name not in _PLUMBING and c.co_filename != pickle.__file__),
        None,
    )
    if asker is None or not asker.co_filename.startswith(_COMPILE_CACHES):
        load, (state, _) = result
        # Pickle, unlike a package, takes the code as it was before the graph's last edit.
        is_current = (
            load is reduce_package_graph_module or state.get("_code") == vars(module)["_code"]
        )
        _stored.store(module.graph, state, code_is_current=is_current)


def _loading(
    forward: Any, body: dict[str, Any], *args: object, **kwargs: object
) -> _Loading | None:
    texts = _stored.take(body)
    if not texts:
        return None
    restoration = Restoration(forward, texts)

    def made_node(node: Node, *args: object, **kwargs: object) -> None:
        restoration.saw_node(node)

    watch = contextlib.ExitStack()
    watch.enter_context(patched(Patch("torch.fx.proxy:TracerBase.create_node", after=made_node)))
    return restoration, watch


def _loaded(module: GraphModule, loading: _Loading) -> None:
    restoration, watch = loading
    watch.close()
    restoration.apply(module.graph)


def _not_loaded(_: BaseException, loading: _Loading) -> None:
    loading[1].close()


def _wrote_folder(
    _: None, module: GraphModule, folder: str | os.PathLike[str], *args: object, **kwargs: object
) -> None:
    _folder.add_comments(module, Path(folder) / "module.py")


def patches() -> list[Patch]:
    classes = ("torch.fx.graph_module:GraphModule", "torch.fx._lazy_graph_module:_LazyGraphModule")
    return [
        *(
            Patch(f"{cls}.{name}", after=_reduced)
            for cls in classes
            for name in ("__reduce__", "__reduce_package__")
        ),
        Patch(
            "torch.fx.graph_module:_deserialize_graph_module",
            before=_loading,
            after=_loaded,
            failed=_not_loaded,
        ),
        Patch("torch.fx.graph_module:GraphModule.to_folder", after=_wrote_folder),
    ]
