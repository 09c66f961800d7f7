// The work that is done for every FX node. A Python call there costs half a percent of a trace.
#pragma once

#include "selector.h"

namespace fastframes {

// Makes `label(node)`, which gives a new node the text of the selected frames if `captures`.
// It leaves to `label_slowly(node)` whatever needs more: a node that has a stack already, indirect
// frames, or no frames at all.
py::object make_label_function(const Selector& selector, bool captures, py::object label_slowly);

// Makes the `before`, `after` and `failed` callbacks for a tracer's `create_node`.
//
// `traces[id(tracer)]`, or else `start_trace(tracer)`, gives None or a `Trace` of
// `torch/_nodes/traces.py`. A tracer with the `mixin` is left to that.
py::tuple make_node_callbacks(py::type mixin, py::dict traces, py::object start_trace);

// Makes the `create_node` of `mixin`, for the same table. It calls that of the tracer's next base,
// with torch's own capture off, and then the trace's `mixins_label`, if it has one.
py::object make_mixins_create_node(py::type mixin, py::dict traces, py::object start_trace);

}  // namespace fastframes
