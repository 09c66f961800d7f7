// A function wrapper that puts no Python frame on the stack, and passes for its function.
//
// Torch counts frames, blames the first one that is not its own, and prints stacks in messages.
// A wrapper written in Python would show in all three. This one runs its callbacks beside the
// wrapped call instead of around it, and keeps their faults away from the caller.
#pragma once

#include "support.h"

namespace fastframes {

py::object init_wrapper_type();
py::object init_for_caller_type();

// Makes a callback that gives None, and runs no Python code, unless `condition()` is true.
py::object only_if(py::object condition, py::object callback);

// Makes `wrapper` call `function` from now on. Calls that are under way end as they began.
void redirect(py::handle wrapper, py::object function);

}  // namespace fastframes
