// Lets a thread look at the stacks of others.
//
// Doing that from Python is not safe: making a frame object can start a collection, during which
// the thread goes on and leaves the very frames that are being read.
#pragma once

#include "support.h"

namespace fastframes {

// Defines `ThreadView`, `stacks_of_threads` and `call_on_other_threads`.
void define_thread_view(py::module_& module);

}  // namespace fastframes
