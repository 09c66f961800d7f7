// The two ways to walk this thread's Python stack.
#pragma once

#include "entries.h"

namespace fastframes {

enum class Walker {
  kInterpreter,  // CPython's own frames: allocates nothing, needs a tested version.
  kPublic,       // Frame objects through the public API: works everywhere.
};

struct WalkRange {
  Py_ssize_t skip = 0;
  Py_ssize_t limit = PY_SSIZE_T_MAX;
};

Walker current_walker();
void set_walker(Walker walker);

// The running frames keep the entries' code alive. Returns false with a Python error set.
bool walk(WalkRange range, Entries& out);

// The same, up to the innermost frame that runs one of `roots`, which is left out.
bool walk_to(std::span<PyObject* const> roots, Entries& out);

}  // namespace fastframes
