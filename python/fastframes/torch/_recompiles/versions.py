"""What we note about each version that Dynamo compiles, in case one of its guards fails later."""

import sys
from typing import Any, NamedTuple

from torch.fx import GraphModule

from ..._core import enter_scope, innermost_scope
from .._hooks import Part, Patch
from .._internals import dynamo
from .._shapes.guard_location import UserLocation
from .._side_table import SideTable
from . import float_guards, torch_api
from .guard_sources import GuardSourceReader
from .values import keys_of


class Version(NamedTuple):
    """The lines behind one version's guards. It lives as long as they do, and holds no node."""

    first_uses: dict[str, str]  # By input, the `stack_trace` of the first operation on it.
    shape_guards: dict[str, list[UserLocation]]  # By the text that torch keeps for each.
    pinned_sizes: dict[str, object]  # By size, such as `L['x'].size()[0]`, where it was fixed.
    first_reads: dict[str, Any]  # By a guard's source, the frames at which Dynamo first read it.
    keys: dict[str, list[object]]  # By dictionary, for those whose length is guarded.
    plain_floats: dict[str, int]  # Those that could as well be tensors: how many lines use each.
    dynamic: frozenset[str] = frozenset()  # The sources of its dynamic sizes and ints.


_by_shape_env: SideTable[Version] = SideTable()
_by_manager: SideTable[Version] = SideTable()


def version_of(manager: object) -> Version:
    return _by_manager.get(manager) or Version({}, {}, {}, {}, {}, {})


def _in_the_making(shape_env: object) -> Version:
    return _by_shape_env.get_or_make(shape_env, lambda: Version({}, {}, {}, {}, {}, {}))


def note_first_uses(output_graph: Any, gm: GraphModule, *args: object, **kwargs: object) -> None:
    """Notes the first operation on each input, since its guard is made wherever Dynamo sees it."""
    first_uses = _in_the_making(output_graph.shape_env).first_uses
    for source, node in torch_api.sourced_inputs(gm.graph):
        if node.users and (text := min(node.users).meta.get("stack_trace")):
            first_uses[source] = text


def note_floats(output_graph: Any) -> None:
    """Looks at the dynamic floats before torch fixes those that its backend cannot take."""
    _in_the_making(output_graph.shape_env).plain_floats.update(
        torch_api.floats_used_like_tensors(output_graph)
    )


class _Printing(NamedTuple):
    """The scope in which torch writes a ShapeEnv's guards as code."""

    shape_env: object
    options: dict[str, Any]
    locations: dict[str, object]  # By the condition that a guard became.


def before_printing_guards(shape_env: object, *args: object, **kwargs: Any) -> _Printing:
    return enter_scope(_Printing(shape_env, kwargs, {}))


def after_printing(condition: str, *args: object, **kwargs: object) -> None:
    printing = innermost_scope(_Printing)
    if printing and (guard := torch_api.guard_being_printed(sys._getframe(1))):
        printing.locations.setdefault(condition, guard.sloc)


def after_printing_guards(produced: list[Any], printing: _Printing) -> None:
    shape_env, options, by_condition = printing
    for code in torch_api.verbose_shape_guards(produced, options):
        condition = torch_api.condition_in(code)
        own = by_condition.get(condition)
        found = [own] if own else torch_api.locations_of_fact(shape_env, condition)
        ours = [location for location in found if isinstance(location, UserLocation)]
        _in_the_making(shape_env).shape_guards[code] = ours


def _keys_of_dictionaries(output_graph: Any) -> dict[str, list[object]]:
    sources, names = torch_api.guarded_lengths(output_graph)
    reader = GuardSourceReader()
    # Skip private dictionaries, since a model has thousands of them for its hooks.
    found = {each: keys_of(reader.read(each, names)) for each in sources if "._" not in each}
    return {source: keys for source, keys in found.items() if keys is not None}


def after_building_guards(
    _: None, manager: Any, f_code: object, output_graph: Any, *args: object, **kwargs: object
) -> None:
    # A version that is loaded from a precompiled package has no ShapeEnv.
    if (shape_env := getattr(output_graph, "shape_env", None)) is not None:
        guards = output_graph.guards
        _by_manager[manager.guard_manager] = _in_the_making(shape_env)._replace(
            pinned_sizes=torch_api.pinned_sizes(shape_env),
            first_reads={guard.name: guard.user_stack for guard in guards if guard.user_stack},
            dynamic=torch_api.dynamic_sources(shape_env),
            keys=_keys_of_dictionaries(output_graph),
        )
        _by_shape_env.pop(shape_env)


PATCHES = Part(
    Patch(dynamo.CALL_BACKEND, before=note_first_uses),
    Patch(torch_api.PRINT_GUARDS, before=before_printing_guards, after=after_printing_guards),
    Patch(torch_api.PRINT_EXPRESSION, after=after_printing),
    Patch(dynamo.BUILD_GUARDS, after=after_building_guards),
    Patch(dynamo.FIX_FLOATS, before=note_floats),
    float_guards.PATCHES,
    assumes=torch_api.VERSIONS,
    gives="the lines of guards that cause recompiles",
)
