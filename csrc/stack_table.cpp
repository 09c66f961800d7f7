#include "stack_table.h"

#include <array>
#include <cstring>

#include "chains.h"

namespace fastframes {
namespace {

uint64_t hash_of(const Stack* stack) { return stack->identity_hash; }

// Never destroyed: stacks may die after static objects.
auto& g_stacks = *new Chains<Stack, &Stack::next_in_bucket, hash_of>;

// The memory of stacks that died, with nothing in it, by depth. From a depth of 30, a stack is too
// large for Python's allocator, and `malloc` would add a seventh to a capture.
std::array<Stack*, 128> g_spare_memory{};
constexpr size_t kDeepestSpare = 1024;

Stack** spare_memory_for(PyTypeObject* type, size_t size) {
  if (type != stack_type || size > kDeepestSpare) return nullptr;
  return &g_spare_memory[size % g_spare_memory.size()];
}

Stack* allocate(PyTypeObject* type, size_t size) {
  const auto length = static_cast<Py_ssize_t>(size);
  if (Stack** spare = spare_memory_for(type, size);
      spare && *spare && (*spare)->entries().size() == size) {
    PyObject_InitVar(&(*spare)->ob_base, type, length);
    return std::exchange(*spare, nullptr);
  }
  // Only subclasses need the generic path, which clears every entry first.
  Stack* stack = type == stack_type ? PyObject_NewVar(Stack, type, length)
                                    : as_stack(type->tp_alloc(type, length));
  if (!stack) throw py::error_already_set();
  return stack;
}

}  // namespace

py::object intern_stack(const Entries& entries, PyTypeObject* type) {
  const std::span<const Entry> wanted = entries.view();
  const uint64_t hash = entries.identity_hash();
  Stack* known = g_stacks.find(hash, [&](Stack* stack) {
    return stack->identity_hash == hash && Py_IS_TYPE(stack->object(), type) &&
           same_entries(stack->entries(), wanted) && compat::try_incref(stack->object());
  });
  if (known) return checked(known);

  g_stacks.make_room();
  Stack* stack = allocate(type, wanted.size());
  std::memcpy(stack->entries().data(), wanted.data(), wanted.size_bytes());
  for (const Entry& entry : wanted) compat::incref(entry.object);
  stack->identity_hash = hash;
  stack->value_hash = -1;
  stack->in_table = type->tp_dictoffset == 0;
  if (stack->in_table) {
    compat::allow_try_incref(stack->object());
    g_stacks.add(stack);
  }
  return py::reinterpret_steal<py::object>(stack->object());
}

void forget_stack(Stack* stack) {
  if (std::exchange(stack->in_table, false)) g_stacks.remove(stack);
}

void free_stack(Stack* stack) {
  compat::Lock lock;
  Stack** spare = spare_memory_for(Py_TYPE(stack->object()), stack->entries().size());
  if (!spare) return free_instance(stack->object());
  if (Stack* older = std::exchange(*spare, stack)) PyObject_Free(older);
  Py_DECREF(stack_type);
}

}  // namespace fastframes
