"""What each of torch's operators does with the values of its tensors."""

import enum
import functools
from typing import Any, NamedTuple

import torch


class Effect(enum.Enum):
    NONE = "its results are views"
    ALLOCATES = "its result is uninitialized"
    LOADS = "its result holds data from Python"
    READS_OUT = "its result is a Python number"
    MAPS = "each element of its result comes from that element of each input"
    MOVES = "each element of its result is a copy of one, or a number among its arguments"
    MIXES = "any element of its result may come from any"
    HIDES = "it runs other operators out of sight"
    RECEIVES = "other processes write its results, now or later"
    ADDS_RECEIVED = "other processes add to its first argument, now or later"


_EFFECTS = {
    Effect.ALLOCATES: "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
    Effect.LOADS: "lift_fresh lift_fresh_copy",
    Effect.READS_OUT: "_local_scalar_dense item",
    Effect.NONE: "_unsafe_view set resize resize_as",
    Effect.MAPS: "copy _to_copy to contiguous clone fill zero native_dropout dropout rrelu "
    "rrelu_with_noise _amp_foreach_non_finite_check_and_unscale "
    "_fused_adam _fused_adamw _fused_adagrad _fused_sgd",
    Effect.MOVES: "where masked_fill cat stack index index_select gather masked_select embedding "
    "flip roll repeat tril triu constant_pad_nd reshape flatten slice_backward select_backward",
}
_EFFECT_BY_NAME = {name: effect for effect, names in _EFFECTS.items() for name in names.split()}
_OVERWRITERS = (
    "copy fill zero uniform normal bernoulli cauchy exponential geometric log_normal random"
)
_FOR_EACH = ("_foreach_", "_amp_foreach_", "_fused_ada", "_fused_sgd")
# Memory that a library has laid out for one dtype, and may change as it reads it.
_OPAQUE_ARGUMENTS = ("workspace", "reserve", "reserveSpace", "dropout_state")
_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional")
_WRITE_NOTHING = ("send", "isend", "barrier", "monitored_barrier", "check_for_nan", "wait_tensor")

Argument = tuple[int, str]  # Its position and its name.


class Operator(NamedTuple):
    name: str
    effect: Effect
    writes: tuple[Argument, ...] = ()
    ignores: tuple[Argument, ...] = ()  # The arguments whose values it does not read.
    is_custom: bool = False
    counts_writes_first: bool = False  # Whether its tensors' versions rise before its kernel runs.
    is_for_each: bool = False  # Whether it treats each position of its lists by itself.
    # Whether one more call would go unnoticed, given copies of what it writes, a generator of its
    # own and no dropout.
    can_repeat: bool = False
    may_not_block: bool = False  # Whether a copy from a device may still be on its way after it.
    generator: Argument | None = None
    dropout: Argument | None = None


@functools.cache
def described(function: Any) -> Operator:
    if not isinstance(function, torch._ops.OpOverload):
        return Operator(str(function.name()), Effect.HIDES)
    name, arguments = str(function.overloadpacket), function._schema.arguments
    by_name = {each.name: (n, each.name) for n, each in enumerate(arguments)}
    writes = [by_name[each.name] for each in arguments if each.is_write]
    if is_collective(function):
        return _collective(name, writes, list(by_name.values()))
    if function.namespace != "aten":
        effect = Effect.NONE if function.is_view else Effect.MIXES
        return Operator(
            name,
            effect,
            tuple(writes),
            is_custom=is_custom(function),
            counts_writes_first=function.name() in torch._library.custom_ops.OPDEFS,
        )

    short = function._opname
    if "_norm" in short and "backward" not in short:  # Not every schema says so.
        writes += [
            each for key, each in by_name.items() if "running_" in key and each not in writes
        ]
    ignores = [by_name[each.name] for each in arguments if each.is_out]
    overwrites = short.endswith("_") and _stem(short) in _OVERWRITERS.split()
    if overwrites or short.endswith("_like") or short.startswith("new_"):
        ignores.append(by_name[arguments[0].name])
    if short == "rrelu_with_noise" or short == "rrelu_with_noise_":
        ignores.append(by_name["noise"])
    generator, dropout = by_name.get("generator"), by_name.get("dropout_p")
    is_random = torch.Tag.nondeterministic_seeded in function.tags
    return Operator(
        name,
        _effect_of(function),
        tuple(writes),
        tuple(ignores),
        is_for_each=short.startswith(_FOR_EACH),
        can_repeat=by_name.keys().isdisjoint(_OPAQUE_ARGUMENTS)
        and (not is_random or bool(generator or dropout)),
        may_not_block="non_blocking" in by_name,
        generator=generator,
        dropout=dropout,
    )


def _stem(short: str) -> str:
    """Returns the name that an operator shares with its `_foreach_` and in-place forms."""
    return short.removeprefix("_foreach_").removesuffix("_")


def _effect_of(function: Any) -> Effect:
    stem = _stem(function._opname)
    if effect := _EFFECT_BY_NAME.get(stem):
        has_out = any(each.is_out for each in function._schema.arguments)
        return Effect.MIXES if effect is Effect.MOVES and has_out else effect
    # Under `inference_mode`, composite operators arrive whole, and their view may be a copy.
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
        function.name(), torch._C.DispatchKey.CompositeImplicitAutograd
    )
    if (function.is_view and not is_composite) or torch.Tag.inplace_view in function.tags:
        return Effect.NONE
    forms = [function]
    if function._opname.startswith("_foreach_") and stem != "max":
        single = getattr(torch.ops.aten, stem, None)
        forms = [getattr(single, each) for each in single.overloads()] if single else []
    return Effect.MAPS if any(torch.Tag.pointwise in each.tags for each in forms) else Effect.MIXES


def _collective(name: str, writes: list[Argument], arguments: list[Argument]) -> Operator:
    """Describes a collective. The older ones write their first argument, but no schema says so."""
    namespace, _, short = name.partition(".")
    if short.removesuffix("_") in _WRITE_NOTHING:
        return Operator(name, Effect.NONE)
    adds = "reduce" in short and "scatter" not in short
    effect = Effect.ADDS_RECEIVED if adds else Effect.RECEIVES
    return Operator(name, effect, tuple(arguments[:1] if namespace == "c10d" else writes))


def is_custom(target: object) -> bool:
    """Whether a target is an operator that is not torch's own, and so runs the user's code."""
    is_operator = isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return is_operator and not str(target).startswith(("aten.", "prims.", "profiler."))


def is_collective(target: object) -> bool:
    return str(target).removeprefix("torch.ops.").partition(".")[0] in _COLLECTIVES


def returns_status(operator: Operator) -> bool:
    return operator.name.startswith(("aten.linalg_", "aten._linalg_"))


def checks_status(operator: Operator) -> bool:
    """Whether an operator raises for the `info` that one of `torch.linalg` has returned."""
    return operator.name == "aten._linalg_check_errors"


def asserts(operator: Operator) -> bool:
    return operator.name == "aten._assert_async"
