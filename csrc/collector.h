// Times full garbage collections. CPython drops what a `gc.callbacks` entry raises, so a callback
// written in Python would swallow each Ctrl-C that arrives during a collection.
#pragma once

#include "support.h"

namespace fastframes {

// Defines `time_collection`, for `gc.callbacks`, and `collection_seconds`.
void define_collector_clock(py::module_& module);

}  // namespace fastframes
