"""Decides which files hold the user's code."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable
from types import ModuleType

from ._core import BY_OWNER, HIDDEN, INSTALLED, USER, Selector
from ._exec_frames import EXEC

ModuleOrPath = str | os.PathLike[str] | ModuleType

GENERATED_BY_FX = ("<eval_with_key>", "fx_generated_")
# Inductor names each module that it generates by a hash.
_GENERATED_BY_INDUCTOR = re.compile(r"[/\\]([a-z2-7]{2})[/\\]c\1[a-z2-7]{49}\.py$")

# typing_extensions backports the standard library, and its decorators wrap torch's functions.
_FRAMEWORK = ("torch", "functorch", "torchgen", "fastframes", "typing_extensions")
# Unlike the folders of this installation, a pattern also fits stacks from another machine.
_INSTALLED_FRAMEWORK = re.compile(rf"/(?:site|dist)-packages/(?:{'|'.join(_FRAMEWORK)})(?:/|\.py$)")
# These hold operators and tools, and are hidden like torch, except for their `models` folders.
_OPERATOR_LIBRARIES = (
    *("torchao", "torch_xla", "torch_tensorrt", "tensordict"),
    *("executorch", "onnxscript", "triton"),
    *("sympy", "mpmath", "networkx", "tqdm", "filelock"),  # Torch calls these as it compiles.
    *("einops", "einx", "opt_einsum", "jaxtyping", "beartype", "typeguard"),
)
_OPERATOR_LIBRARY = re.compile(
    rf"/(?:site|dist)-packages/(?:{'|'.join(_OPERATOR_LIBRARIES)})/(?!(?:.*/)?_?models/)"
)
UP_TO_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_STANDARD_LIBRARY = re.compile(r"/(?:lib(?:64)?/python3\.\d+t?|Lib)/(\w+)(?:/|\.py$)")
# Export writes this made-up frame on the nodes that it adds.
EXPORT_PLACEHOLDER = "torch/fx/passes/runtime_assert.py"
# Redaction starts the name of a hidden file with this, since its folder is gone.
REDACTED_FRAMEWORK = "<hidden "


class Verdicts(dict[str, int]):
    """`judge(filename)` for each file, as a cache that the extension reads without a call."""

    MAX_SIZE = 4096

    def __init__(self, judge: Callable[[str], int]) -> None:
        self._judge = judge

    def __missing__(self, filename: str) -> int:
        if len(self) >= self.MAX_SIZE:
            self.clear()
        verdict = self[filename] = int(self._judge(filename))
        return verdict


class FrameFilter:
    """Says which frames are the user's: all but the standard library's, torch's and ours.

    Libraries of operators, such as torchao and einops, count as torch. So does whatever an
    installed `__torch_function__` or `__torch_dispatch__` runs in installed code.

    `exclude` hides more, and `include` shows what would be hidden; `include` wins. Each takes
    package or module names, module objects, folders and files. Names are found without importing
    them, and one that cannot be found is a ValueError.
    """

    def __init__(
        self,
        include: ModuleOrPath | Iterable[ModuleOrPath] = (),
        exclude: ModuleOrPath | Iterable[ModuleOrPath] = (),
    ) -> None:
        self._include = _paths_of(include)
        self._exclude = _paths_of(exclude)
        # The judge must not refer to `self`: the collector cannot see through a Selector.
        self._verdicts = Verdicts(functools.partial(_verdict, self._include, self._exclude))
        self._selector = Selector(self._verdicts, (), ())

    def __repr__(self) -> str:
        return f"FrameFilter(include={list(self._include)}, exclude={list(self._exclude)})"

    def __reduce__(self) -> tuple[type["FrameFilter"], tuple[tuple[str, ...], tuple[str, ...]]]:
        return FrameFilter, (self._include, self._exclude)


def checked_filter(frame_filter: FrameFilter | None) -> FrameFilter:
    if frame_filter is None:
        return _DEFAULT
    if not isinstance(frame_filter, FrameFilter):
        raise TypeError(f"expected a FrameFilter or None, not {type(frame_filter).__name__}")
    return frame_filter


def is_generated(filename: str) -> bool:
    return filename.startswith(GENERATED_BY_FX) or bool(_GENERATED_BY_INDUCTOR.search(filename))


def is_operator_library(filename: str) -> bool:
    return bool(_OPERATOR_LIBRARY.search(filename.replace("\\", "/")))


def _verdict(include: tuple[str, ...], exclude: tuple[str, ...], filename: str) -> int:
    spellings = _spellings(filename)
    if _lies_in(spellings, include):
        return USER
    if _lies_in(spellings, exclude) or not _is_users(filename, spellings):
        return HIDDEN
    if filename == EXEC:
        return BY_OWNER
    return INSTALLED if UP_TO_INSTALLED.match(filename) else USER


def _is_users(filename: str, spellings: tuple[str, ...]) -> bool:
    made_up = ("<frozen ", REDACTED_FRAMEWORK)
    if filename.startswith(made_up) or filename == EXPORT_PLACEHOLDER or is_generated(filename):
        return False
    if filename.startswith("<"):
        return True
    portable = filename.replace("\\", "/")
    return not (
        _INSTALLED_FRAMEWORK.search(portable)
        or is_operator_library(portable)
        or _lies_in(spellings, _framework_paths())
        or _in_standard_library(portable)
    )


def _in_standard_library(portable_filename: str) -> bool:
    """Whether a file is in Python's own library. Its folder often holds site-packages too."""
    here = os.path.dirname(os.__file__).replace("\\", "/") + "/"
    if portable_filename.startswith(here):
        name = portable_filename.removeprefix(here).partition("/")[0]
        return name.removesuffix(".py") in sys.stdlib_module_names
    elsewhere = _STANDARD_LIBRARY.search(portable_filename)
    return elsewhere is not None and elsewhere[1] in sys.stdlib_module_names


def _framework_paths() -> list[str]:
    """The folders of torch and fastframes, wherever they are installed.

    The name would not do, since a user's own folder may be called torch.
    """
    paths = list(_spellings(os.path.dirname(__file__)))
    torch = sys.modules.get("torch")
    if hasattr(torch, "_C"):
        for name in _FRAMEWORK:
            if module := sys.modules.get(name):
                paths += [
                    spelling for path in _module_paths(module) for spelling in _spellings(path)
                ]
    return paths


def _spellings(path: str) -> tuple[str, ...]:
    """The absolute forms of a path, with its symbolic links and without."""
    if path.startswith("<"):
        return (path,)
    try:
        return (os.path.normcase(os.path.abspath(path)), os.path.normcase(os.path.realpath(path)))
    except (OSError, ValueError):  # The working folder is gone, or this is no path at all.
        return (path,)


def _lies_in(spellings: Iterable[str], places: Iterable[str]) -> bool:
    return any(
        path == place or path.startswith(place.rstrip(os.sep) + os.sep)
        for place in places
        for path in spellings
    )


def _paths_of(places: ModuleOrPath | Iterable[ModuleOrPath]) -> tuple[str, ...]:
    several: Iterable[ModuleOrPath] = (
        [places]
        if isinstance(places, str | ModuleType) or not isinstance(places, Iterable)
        else places
    )
    paths = (path for place in several for path in _place_paths(place))
    return tuple(dict.fromkeys(spelling for path in paths for spelling in _spellings(path)))


def _place_paths(place: ModuleOrPath) -> list[str]:
    if isinstance(place, ModuleType):
        return _module_paths(place)
    if isinstance(place, os.PathLike):
        return [os.fsdecode(place)]
    if not isinstance(place, str):
        raise TypeError(f"expected a name, a module or a folder, not {type(place).__name__}")
    if "/" in place or os.sep in place or place.startswith("<"):
        return [place]
    paths = _named_module_paths(place) or ([place] if os.path.exists(place) else [])
    if not paths:
        raise ValueError(f"there is no package, module or folder called {place!r}")
    return paths


def _module_paths(module: ModuleType) -> list[str]:
    namespace = vars(module)
    paths = list(namespace.get("__path__") or ())
    if not paths and namespace.get("__file__"):
        paths.append(namespace["__file__"])
    if getattr(namespace.get("__spec__"), "origin", None) in ("frozen", "built-in"):
        paths.append(f"<frozen {module.__name__}>")
    return paths


def _named_module_paths(name: str) -> list[str]:
    if isinstance(module := sys.modules.get(name), ModuleType):
        return _module_paths(module)
    if not all(part.isidentifier() for part in name.split(".")):
        return []
    # For a dotted name, `find_spec` would import the parents.
    parent, _, child = name.rpartition(".")
    if parent:
        stems = [os.path.join(folder, child) for folder in _named_module_paths(parent)]
        return [path for stem in stems for path in (stem, stem + ".py") if os.path.exists(path)]
    spec = importlib.util.find_spec(name)
    if spec is None:
        return []
    origin = spec.origin if spec.has_location and spec.origin else f"<frozen {name}>"
    return list(spec.submodule_search_locations or [origin])


_DEFAULT = FrameFilter()
