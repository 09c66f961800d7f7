// The two ways to walk a thread's Python stack.
#pragma once

#include <atomic>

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

// A frame while it runs. It owns nothing.
struct RunningFrame {
  Entry entry;
  const void* identity;  // No other running frame has it.
  PyObject* globals;
};

// Refers to a function that takes a RunningFrame, and returns whether to go on to its caller.
class FrameVisitor {
 public:
  template <typename Visit>
  FrameVisitor(const Visit& visit)
      : visit_(&visit), call_([](const void* self, const RunningFrame& frame) {
          return (*static_cast<const Visit*>(self))(frame);
        }) {}

  bool operator()(const RunningFrame& frame) const { return call_(visit_, frame); }

 private:
  const void* visit_;
  bool (*call_)(const void*, const RunningFrame&);
};

// Visits this thread's frames, innermost first. Returns false with a Python error set.
bool visit_frames(FrameVisitor visit);

// The same for another thread, which stands still meanwhile, so `visit` must run no Python code.
// That thread sets `thread` to null before it ends. A free-threaded Python that we have not
// tested has no way to stop it, and there nothing is visited.
bool visit_frames_of(const std::atomic<PyThreadState*>& thread, FrameVisitor visit);

// The same for all threads at one moment. `thread` is set to each one's id before its frames.
bool visit_frames_of_all(unsigned long& thread, FrameVisitor visit);

// Before Python 3.13, the variables of a function's frame. There `f_locals` would write them to the
// dict that `locals()` has given the program, and keep them alive. A new dict, or null with a
// Python error set.
PyObject* variables_of(PyObject* frame);

// Visits each thread's state. `visit` must run no Python code, which could end that thread.
template <typename Visit>
void for_each_thread(Visit visit) {
  PyThreadState* thread = compat::newest_thread();
  for (; thread; thread = PyThreadState_Next(thread)) visit(thread);
}

}  // namespace fastframes
