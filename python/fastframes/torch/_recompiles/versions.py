"""What we note about each version that Dynamo compiles, in case one of its guards fails later."""

from typing import Any, NamedTuple

from torch.fx import GraphModule

from ..._core import enter_scope
from .._internals import guards
from .._side_table import SideTable
from .._stacks.guard_location import Printed, UserLocation


class Version(NamedTuple):
    """It holds no node or model, and lives as long as the version's guards."""

    first_uses: dict[str, str]  # By input, the text of the first operation on it.
    shape_guards: dict[str, list[UserLocation]]  # By the text that torch keeps for each.
    pinned_sizes: dict[str, object]  # By size, such as `L['x'].size()[0]`, where it was fixed.
    first_reads: dict[str, Any]  # By value, Dynamo's frames.


_by_shape_env: SideTable[Version] = SideTable()
_by_manager: SideTable[Version] = SideTable()


def version_of(manager: object) -> Version:
    return _by_manager.get(manager) or Version({}, {}, {}, {})


def _in_the_making(shape_env: object) -> Version:
    return _by_shape_env.get_or_make(shape_env, lambda: Version({}, {}, {}, {}))


def note_first_uses(output_graph: Any, gm: GraphModule, *args: object, **kwargs: object) -> None:
    """A tensor's guard is made where Dynamo first sees it, which may be far from any use."""
    first_uses = _in_the_making(guards.shape_env_of_compile(output_graph)).first_uses
    for source, node in guards.sourced_inputs(gm.graph):
        if node.users and (text := min(node.users).meta.get("stack_trace")):
            first_uses[source] = text


def before_printing_guards(shape_env: object, *args: object, **kwargs: Any) -> tuple[Any, ...]:
    return shape_env, kwargs, enter_scope(Printed())


def after_printing_guards(produced: list[Any], state: tuple[Any, ...]) -> None:
    """Equal texts may stand for different callers, so pair them up in the order of printing."""
    shape_env, kwargs, printed = state
    printed.reverse()
    for code in guards.verbose_shape_guards(produced, kwargs):
        locations: list[UserLocation] = []
        while printed and printed[-1][1] in code and len(locations) < guards.max_printings(code):
            locations.append(printed.pop()[0])
        _in_the_making(shape_env).shape_guards[code] = locations


def after_building_guards(
    _: None, manager: object, f_code: object, output_graph: Any, *args: object, **kwargs: object
) -> None:
    shape_env = guards.shape_env_of_compile(output_graph)
    if shape_env is not None:
        _by_manager[guards.manager_of(manager)] = _in_the_making(shape_env)._replace(
            pinned_sizes=guards.pinned_sizes(shape_env),
            first_reads=guards.frames_by_source(output_graph),
        )
        _by_shape_env.pop(shape_env)
