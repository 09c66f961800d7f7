#include "stack_table.h"

#include <cstring>
#include <vector>

namespace fastframes {
namespace {

constexpr size_t kMinBuckets = 256;

// Chains run through the stacks themselves. Never destroyed: stacks may die after static objects.
std::vector<Stack*>& g_buckets = *new std::vector<Stack*>(kMinBuckets);
size_t g_count = 0;

Stack*& bucket_for(uint64_t hash) { return g_buckets[hash & (g_buckets.size() - 1)]; }

void link(Stack* stack) {
  stack->next_in_bucket = std::exchange(bucket_for(stack->identity_hash), stack);
}

void fit_buckets() {
  const size_t size = g_buckets.size();
  const bool crowded = g_count >= size;
  if (!crowded && (size == kMinBuckets || g_count >= size / 8)) return;
  for (Stack* stack :
       std::exchange(g_buckets, std::vector<Stack*>(crowded ? size * 2 : size / 2))) {
    while (stack) link(std::exchange(stack, stack->next_in_bucket));
  }
}

Stack* allocate(PyTypeObject* type, size_t size) {
  // Only subclasses need the generic path, which clears every entry first.
  const auto length = static_cast<Py_ssize_t>(size);
  Stack* stack = type == stack_type ? PyObject_NewVar(Stack, type, length)
                                    : as_stack(type->tp_alloc(type, length));
  if (!stack) throw py::error_already_set();
  return stack;
}

}  // namespace

py::object intern_stack(const Entries& entries, PyTypeObject* type) {
  const std::span<const Entry> wanted = entries.view();
  const uint64_t hash = entries.identity_hash();
  for (Stack* known = bucket_for(hash); known; known = known->next_in_bucket) {
    if (known->identity_hash == hash && Py_IS_TYPE(known->object(), type) &&
        known->entries().size() == wanted.size() &&
        std::memcmp(known->entries().data(), wanted.data(), wanted.size_bytes()) == 0 &&
        compat::try_incref(known->object())) {
      return checked(known);
    }
  }

  fit_buckets();
  Stack* stack = allocate(type, wanted.size());
  std::memcpy(stack->entries().data(), wanted.data(), wanted.size_bytes());
  for (const Entry& entry : wanted) Py_INCREF(entry.object);
  stack->identity_hash = hash;
  stack->in_table = true;
  stack->value_hash = -1;
  stack->node_texts[0] = stack->node_texts[1] = nullptr;
  compat::allow_try_incref(stack->object());
  link(stack);
  ++g_count;
  return checked(stack);
}

void forget_stack(Stack* stack) {
  if (!std::exchange(stack->in_table, false)) return;
  Stack** place = &bucket_for(stack->identity_hash);
  while (*place != stack) place = &(*place)->next_in_bucket;
  *place = stack->next_in_bucket;
  --g_count;
}

}  // namespace fastframes
