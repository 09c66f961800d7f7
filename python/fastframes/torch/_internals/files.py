"""The files of torch whose frames mean something to us, as prefixes for `str.startswith`."""

import os

import torch


def _in_torch(path: str) -> str:
    return os.path.join(os.path.dirname(torch.__file__), *path.split("/"))


TORCH = _in_torch("")
INTERPRETER = _in_torch("fx/interpreter.py")
FX_TRACER = _in_torch("fx/_symbolic_trace.py")
DYNAMO_ENTRY = _in_torch("_dynamo/convert_frame.py")
COMPILED_CALL = _in_torch("_dynamo/eval_frame.py")
DYNAMO_TRANSLATOR = _in_torch("_dynamo/symbolic_convert.py")
HIGHER_ORDER_OPS = _in_torch("_higher_order_ops/")
AUTOGRAD_ENGINE = _in_torch("autograd/graph.py")
AOT_AUTOGRAD = _in_torch("_functorch/aot_autograd.py")
SHAPE_ENV = _in_torch("fx/experimental/symbolic_shapes.py")
EXPORT_UTILS = _in_torch("_export/utils.py")

# What runs inside these is part of a trace, also before and after the tracer itself runs.
FRONT_ENDS = (
    *(DYNAMO_ENTRY, _in_torch("export/"), _in_torch("_export/serde/")),
    *(AOT_AUTOGRAD, _in_torch("_inductor/compile_fx.py")),
)
# These trace patterns, lowerings and replacements. The user's running line did not make those.
INTERNAL_TRACES = (
    _in_torch("_inductor/"),
    DYNAMO_ENTRY,
    _in_torch("fx/passes/"),
    _in_torch("fx/subgraph_rewriter.py"),
)
# These pickle a module in order to hash it.
COMPILE_CACHES = (_in_torch("_inductor/"), _in_torch("_functorch/"), _in_torch("_dynamo/"))
