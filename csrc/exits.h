// Hears of signals while the main thread cannot, and sets the status with which the process exits.
//
// Python runs a handler only between two instructions of the main thread, so never while that
// thread is stuck in native code.
#pragma once

#include "support.h"

namespace fastframes {

// Defines `has_default_action`, `overhear_signal`, `take_signal`, `die_of` and `fail_at_exit`.
void define_exits(py::module_& module);

}  // namespace fastframes
