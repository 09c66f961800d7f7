"""Notes for data-dependent errors and constraint violations."""

import re
from typing import Any

import sympy

from . import _capture, _shape_stacks
from ._notes import located

Guard = Any  # A ShapeGuard.


def data_dependent_note(shape_env: Any, expression: sympy.Basic) -> str:
    parts = [
        located(
            f"{symbol} was made", _shape_stacks.stack_of_captured(shape_env.var_to_stack[symbol])
        )
        for symbol in sorted(expression.free_symbols, key=str)
        if symbol in shape_env.var_to_stack
    ]
    return "\n".join([*parts, located(f"{expression} was needed", _capture.here())])


def guards_note(shape_env: Any, guards: list[Guard]) -> str | None:
    names = _readable_names(shape_env)
    stacks = ((guard, _shape_stacks.stack_of_location(guard.sloc)) for guard in guards)
    parts = [
        located(f"{_spell(g.expr, names)} was required", stack) for g, stack in stacks if stack
    ]
    return "\n".join(dict.fromkeys(parts)) or None


def _readable_names(shape_env: Any) -> dict[str, str]:
    """A symbol goes by its `Dim`'s name, or else by its input's."""
    names: dict[str, str] = {}
    for source, symbol in shape_env.source_to_var.items():
        names.setdefault(str(symbol), shape_env.source_name_to_debug_name.get(source, source))
    return names


def _spell(expression: sympy.Basic, names: dict[str, str]) -> str:
    text = str(expression)
    if isinstance(expression, sympy.Rel):
        text = f"{expression.lhs} {expression.rel_op} {expression.rhs}"

    def name_of(word: re.Match[str]) -> str:
        name = names.get(word[0], word[0])
        return f"({name})" if re.search(r"[ *]", name) else name

    return re.sub(r"\w+", name_of, text)


def violating_guards(shape_env: Any, message: str) -> list[Guard]:
    """The guards behind the complaints in a ConstraintViolationError.

    Torch names the inputs at fault. Of the guards on them, leave out what the user's `Dim`s
    promise anyway, and for a specialized input, what did not pin it to one value.
    """
    declared = _declared_dims(shape_env)
    guards = [
        guard
        for guard in shape_env.guards
        if guard.expr.xreplace(declared) is not sympy.true and not _comes_from_the_check(guard)
    ]
    causes: set[int] = set()
    for complaint in re.findall(r"^ +- (.*)", message, re.MULTILINE):
        named = _symbols_named(shape_env, complaint)
        # Torch may complain of `rows` for a guard on `rows + 1`.
        roots = {root for symbol in named for root in declared.get(symbol, symbol).free_symbols}
        named |= {symbol for symbol, dim in declared.items() if dim.free_symbols & roots}
        equal = _equal_symbols(shape_env.guards, named)
        related = [guard for guard in guards if guard.expr.free_symbols & equal]
        equalities = [guard for guard in related if isinstance(guard.expr, sympy.Eq)]
        if re.search("specialized|must always be equal", complaint) and equalities:
            related = equalities
        causes.update(map(id, related))
    return [guard for guard in guards if id(guard) in causes]


def _comes_from_the_check(guard: Guard) -> bool:
    """Checking derived `Dim`s adds guards too, and no line of the model is behind those."""
    return any(frame.name == "produce_guards_verbose" for frame in getattr(guard.sloc, "stack", ()))


def _symbols_named(shape_env: Any, complaint: str) -> set[sympy.Basic]:
    marked = re.search(r"You marked (.*?) as dynamic", complaint)
    dim_of = shape_env.source_name_to_debug_name.get
    return {
        symbol
        for source, symbol in shape_env.source_to_var.items()
        if source in complaint or (marked and dim_of(source) == marked[1])
    }


def _declared_dims(shape_env: Any) -> dict[sympy.Basic, sympy.Basic]:
    """Each symbol as the user declared it, such as `rows` or `2*rows + 1`."""
    declared = {}
    for source, name in shape_env.source_name_to_debug_name.items():
        linear = re.fullmatch(r"(?:(\d+)\*)?([^\W\d]\w*)(?: ([-+]) (\d+))?", name)
        if linear and source in shape_env.source_to_var:
            factor, root, sign, offset = linear.groups("")
            dim = int(factor or 1) * sympy.Symbol(root, integer=True) + int(sign + offset or 0)
            declared[shape_env.source_to_var[source]] = dim
    return declared


def _equal_symbols(guards: list[Guard], symbols: set[sympy.Basic]) -> set[sympy.Basic]:
    """`symbols`, and all that guards have made equal to one of them."""
    pairs = [
        guard.expr.free_symbols
        for guard in guards
        if isinstance(guard.expr, sympy.Eq) and all(side.is_Symbol for side in guard.expr.args)
    ]
    equal = set(symbols)
    while more := {symbol for pair in pairs if pair & equal for symbol in pair} - equal:
        equal |= more
    return equal
