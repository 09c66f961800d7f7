// Stacks with the very same entries are one object, so holding a repeat costs a pointer.
// Instances of a subclass that can have attributes are never shared.
// The table owns nothing: a stack leaves it when it dies or its entries change.
#pragma once

#include "stack.h"

namespace fastframes {

py::object intern_stack(const Entries& entries, PyTypeObject* type = stack_type);
void forget_stack(Stack* stack);
// For a dead stack that has left the table and released its entries.
void free_stack(Stack* stack);

}  // namespace fastframes
