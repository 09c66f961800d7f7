// The raw material of a stack, and the scratch buffer that gathers it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include "compat.h"

namespace fastframes {

// An instruction offset with its code object or that code's record, or else a Frame.
struct Entry {
  static constexpr Py_ssize_t kResolved = PY_SSIZE_T_MIN;

  PyObject* object;
  Py_ssize_t offset;  // Pointer-sized, so that entries have no padding and compare as bytes.

  bool resolved() const { return offset == kResolved; }
  bool holds_code() const { return PyCode_Check(object); }
  PyCodeObject* code() const { return reinterpret_cast<PyCodeObject*>(object); }
};

constexpr uint64_t kMultiplier = 0x9E3779B97F4A7C15;

inline uint64_t hash_address(const PyObject* object) {
  return reinterpret_cast<uintptr_t>(object) * kMultiplier >> 32;
}

inline bool same_entries(std::span<const Entry> a, std::span<const Entry> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

// Borrowed entries, innermost first. It lives on the C stack, so captures may nest.
class Entries {
 public:
  Entries() {}
  Entries(const Entries&) = delete;
  Entries& operator=(const Entries&) = delete;

  // Hands `push` to `produce`. The loop's state stays in registers that way.
  template <typename Produce>
  void fill(Produce produce) {
    Entry* next = data_ + size_;
    Entry* end = data_ + capacity_;
    uint64_t hash = hash_;
    produce([&](Entry entry) {
      if (next == end) [[unlikely]] {
        next = grow();
        end = data_ + capacity_;
      }
      *next++ = entry;
      // For code, the sum is the instruction's address but for a constant, and so is at hand.
      hash = (hash + reinterpret_cast<uintptr_t>(entry.object) + entry.offset) * kMultiplier;
    });
    size_ = next - data_;
    hash_ = hash;
  }

  void push(Entry entry) {
    fill([&](auto add) { add(entry); });
  }

  std::span<const Entry> view() const { return {data_, size_}; }
  // Of addresses, not of values.
  uint64_t identity_hash() const { return hash_ ^ (hash_ >> 32); }

 private:
  static constexpr size_t kInlineCapacity = 256;

  Entry* grow() {
    const size_t used = capacity_;
    std::unique_ptr<Entry[]> larger(new Entry[used * 4]);
    std::copy_n(data_, used, larger.get());
    heap_ = std::move(larger);
    data_ = heap_.get();
    capacity_ = used * 4;
    return data_ + used;
  }

  Entry inline_[kInlineCapacity];
  std::unique_ptr<Entry[]> heap_;
  Entry* data_ = inline_;
  size_t size_ = 0;
  size_t capacity_ = kInlineCapacity;
  uint64_t hash_ = 0;
};

}  // namespace fastframes
