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

  // Appends entries for as long as `read(entry)` gives one.
  //
  // A capture is little more than this loop. Its state stays in registers, and it makes room for a
  // batch at a time, so that the compiler can unroll a batch into straight code.
  template <typename Read>
  void fill(Read read) {
    for (uint64_t hash = hash_;; size_ += kBatch) {
      if (capacity_ - size_ < kBatch) [[unlikely]] grow();
      Entry* const batch = data_ + size_;
#ifdef __GNUC__
#pragma GCC unroll 8
#endif
      for (size_t i = 0; i < kBatch; ++i) {
        Entry entry;
        if (!read(entry)) [[unlikely]] {
          size_ += i;
          hash_ = hash;
          return;
        }
        batch[i] = entry;
        hash = mixed(hash, entry);
      }
    }
  }

  void push(Entry entry) {
    if (size_ == capacity_) grow();
    data_[size_++] = entry;
    hash_ = mixed(hash_, entry);
  }

  std::span<const Entry> view() const { return {data_, size_}; }
  // Of addresses, not of values.
  uint64_t identity_hash() const { return hash_ ^ (hash_ >> 32); }

 private:
  static constexpr size_t kInlineCapacity = 256;
  static constexpr size_t kBatch = 8;

  static uint64_t mixed(uint64_t hash, Entry entry) {
    return (hash + reinterpret_cast<uintptr_t>(entry.object) + entry.offset) * kMultiplier;
  }

  void grow() {
    std::unique_ptr<Entry[]> larger(new Entry[capacity_ * 4]);
    std::copy_n(data_, size_, larger.get());
    heap_ = std::move(larger);
    data_ = heap_.get();
    capacity_ *= 4;
  }

  Entry inline_[kInlineCapacity];
  std::unique_ptr<Entry[]> heap_;
  Entry* data_ = inline_;
  size_t size_ = 0;
  size_t capacity_ = kInlineCapacity;
  uint64_t hash_ = 0;
};

}  // namespace fastframes
