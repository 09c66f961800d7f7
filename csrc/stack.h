// fastframes.Stack and fastframes.extract.
#pragma once

#include "entries.h"
#include "support.h"

namespace fastframes {

struct Stack {
  PyVarObject ob_base;
  Stack* next_in_bucket;
  uint64_t identity_hash;
  bool in_table;
  Py_hash_t value_hash;  // -1 until asked for.

  PyObject* object() { return &ob_base.ob_base; }
  // Innermost first. They follow the header in the same allocation, and own their objects.
  std::span<Entry> entries() {
    return {reinterpret_cast<Entry*>(this + 1), static_cast<size_t>(ob_base.ob_size)};
  }
};

extern PyTypeObject* stack_type;
py::object init_stack_type();
py::object make_extract(py::handle module_name);

inline Stack* as_stack(py::handle object) { return reinterpret_cast<Stack*>(object.ptr()); }
Stack* checked_stack(py::handle object);

}  // namespace fastframes
