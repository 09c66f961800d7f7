// The raw material of a stack, and the scratch buffer that gathers it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include "compat.h"

namespace fastframes {

// An instruction of a code object or of that code's record, or else a Frame.
struct Entry {
  PyObject* object;
  // In code, the instruction's address as CPython keeps it, so that a capture has nothing to work
  // out. It is as far from a record, and for a Frame it is the Frame's own. It is never followed.
  uintptr_t address;

  static Entry at(PyObject* object, Py_ssize_t offset) {
    return {object, compat::instruction_address(object, offset)};
  }
  static Entry resolved_to(PyObject* frame) { return {frame, reinterpret_cast<uintptr_t>(frame)}; }

  int offset() const { return static_cast<int>(address - compat::instruction_address(object, 0)); }
  bool resolved() const { return address == reinterpret_cast<uintptr_t>(object); }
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
    uint64_t hash = hash_;
    Entry *batch = data_ + size_, *end = data_ + capacity_;
    for (;; batch += kBatch) {
      if (end - batch < std::ptrdiff_t{kBatch}) [[unlikely]] {
        size_ = batch - data_;
        grow();
        batch = data_ + size_;
        end = data_ + capacity_;
      }
#ifdef __GNUC__
#pragma GCC unroll 8
#endif
      for (size_t i = 0; i < kBatch; ++i) {
        Entry entry;
        if (!read(entry)) [[unlikely]] {
          size_ = batch - data_ + i;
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
  uint64_t identity_hash() const { return hash_ * kMultiplier >> 32; }

 private:
  static constexpr size_t kInlineCapacity = 512;
  static constexpr size_t kBatch = 8;

  // The factor fits into the instruction that multiplies by it.
  static uint64_t mixed(uint64_t hash, Entry entry) { return hash * 0x61C88647 + entry.address; }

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
