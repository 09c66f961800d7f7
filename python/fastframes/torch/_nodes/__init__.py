"""The `fx` and `dynamo` hooks, and the tracer mixin: a stack for each node as it is traced."""

from .._hooks import Hook, Part
from .._recompiles import versions
from .._shapes import shape_env
from . import (
    attributes,
    dynamo_tracers,
    fx_tracers,
    guard_stacks,
    module_paths,
    runtime_asserts,
    shared_bodies,
)

FX_HOOK = Hook(
    "fx",
    Part(fx_tracers.PATCHES, runtime_asserts.PATCHES, shape_env.PATCHES),
    extras=(attributes.PATCHES,),
)
DYNAMO_HOOK = Hook(
    "dynamo",
    Part(dynamo_tracers.PATCHES, shared_bodies.PATCHES, guard_stacks.PATCHES),
    extras=(versions.PATCHES, module_paths.PATCHES),
)
