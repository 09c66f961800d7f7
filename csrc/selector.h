// Picks the user's frames out of a stack, on raw entries.
#pragma once

#include <array>
#include <vector>

#include "entries.h"
#include "support.h"

namespace fastframes {

enum Verdict : long {
  kHidden = 0,
  kUser = 1,
  kIndirect = 2,   // Runs on behalf of user frames that only Python code can name.
  kInstalled = 3,  // The user's, except in an installed __torch_function__ or __torch_dispatch__.
  kByOwner = 4,    // Made by `exec`. It counts as the file whose globals it has.
};

class Selector {
 public:
  // `verdicts[filename]` gives a file's Verdict, through `__missing__` the first time. Frames of
  // `hidden` code are dropped wherever it lies, and a walk ends at a frame of one of the `roots`.
  Selector(py::dict verdicts, py::tuple hidden, py::tuple roots);

  // The frames of `stack` that are not hidden.
  py::object select(py::handle stack) const;

  // For code that is running.
  bool shows(PyObject* code) const;

  // These two look at the running frames inside the innermost root.
  py::object frames() const;
  // Gathers them without their code. Returns false if one is indirect. The caller holds the lock.
  bool gather_direct(Entries& out) const;

  // Makes a function `(stack_type, skip)`. It gives all running frames but `skip`, without their
  // code, and the depths of the indirect ones as `sys._getframe` counts them, innermost first.
  py::object capture_function() const;

  // Makes a function that gives a blank `holder_type`, with the running frames in its slot
  // `captured`. They have no code, and come from `capture_slowly()` if one of them is indirect.
  // With arguments, or while `switches[declines]` is true, it gives NotImplemented.
  py::object holder_function(py::type holder_type, py::dict switches, py::str declines,
                             py::object capture_slowly) const;

 private:
  Verdict judge(Entry entry) const;
  Verdict judge_by_owner(Entry entry) const;
  Verdict judge(PyObject* filename) const;
  Verdict judge_anew(PyObject* filename) const;
  // For the installed frames from `start` outwards: where they end, and where the hidden ones do.
  std::pair<size_t, size_t> installed_run(std::span<const Entry> entries, size_t start) const;
  // Calls `keep(entry, verdict)` for each entry that is not hidden, as kUser or kIndirect.
  template <typename Keep>
  void sift(std::span<const Entry> entries, Keep keep) const;
  template <typename Keep>
  void sift_running(Keep keep) const;

  struct Judged {
    py::object filename;
    Verdict verdict = kHidden;
  };

  py::dict verdicts_;
  mutable std::array<Judged, 64> recent_;  // By the name's address. Five times as fast as the dict.
  py::tuple owned_code_;
  std::vector<PyObject*> hidden_;  // Sorted. Code is told apart by address, never by equality.
  std::vector<PyObject*> roots_;
};

}  // namespace fastframes
