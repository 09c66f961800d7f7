// The strings for `node.meta["stack_trace"]`: one for each stack, and the way back from it.
#pragma once

#include "entries.h"
#include "support.h"

namespace fastframes {

// The entries must hold no code. FX strips the text, and Dynamo leaves the first indent and the
// last newline.
py::object node_text(const Entries& entries, bool stripped);

// The stack behind that very string object, columns and all, or None.
py::object stack_for_node_text(py::handle text);

}  // namespace fastframes
