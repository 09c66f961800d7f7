#define Py_BUILD_CORE_MODULE
#include "walkers.h"

namespace fastframes {
namespace {

std::atomic<Walker> g_walker = compat::kTestedPython ? Walker::kInterpreter : Walker::kPublic;

// Reads frame objects through the public API, as `compat::InterpreterFrames` reads CPython's own.
class FrameObjects {
 public:
  explicit FrameObjects(PyThreadState* thread) : frame_(PyThreadState_GetFrame(thread)) {}

  bool next(PyCodeObject*& code, uintptr_t& address) {
    if (!frame_) return false;
    last_ = frame_.get();
    code = PyFrame_GetCode(frame_.get());
    Py_DECREF(code);
    address = compat::instruction_address(code, compat::offset_of(frame_.get()));
    frame_.reset(PyFrame_GetBack(frame_.get()));
    return true;
  }

  const void* identity() const { return last_; }
  PyObject* globals() const { return compat::globals_of(last_); }

 private:
  struct Release {
    void operator()(PyFrameObject* frame) const { Py_DECREF(frame); }
  };
  std::unique_ptr<PyFrameObject, Release> frame_;
  PyFrameObject* last_ = nullptr;  // Its thread keeps it alive.
};

template <typename Frames, typename Keeps>
void gather_from(Entries& out, Py_ssize_t skip, Keeps keeps) {
  Frames frames(PyThreadState_Get());
  const auto read = [&frames](Entry& entry) {
    PyCodeObject* code;
    if (!frames.next(code, entry.address)) return false;
    entry.object = reinterpret_cast<PyObject*>(code);
    return true;
  };
  for (Entry skipped; skip > 0 && read(skipped);) --skip;
  out.fill([&](Entry& entry) { return read(entry) && keeps(entry); });
}

// Out of line, so that the usual walk saves no registers for its calls.
template <typename Keeps>
FASTFRAMES_GNU(noinline)
bool gather_publicly(Entries& out, Py_ssize_t skip, Keeps keeps) {
  gather_from<FrameObjects>(out, skip, keeps);
  return !PyErr_Occurred();
}

// The walk ends at the first entry for which `keeps` is false.
template <typename Keeps>
bool gather(Entries& out, Py_ssize_t skip, Keeps keeps) {
  if (current_walker() != Walker::kInterpreter) return gather_publicly(out, skip, keeps);
  gather_from<compat::InterpreterFrames>(out, skip, keeps);
  return true;
}

template <typename Frames, typename Visit>
void visit_with(PyThreadState* thread, Visit visit) {
  Frames frames(thread);
  PyCodeObject* code;
  for (uintptr_t address; frames.next(code, address);) {
    const Entry entry = {reinterpret_cast<PyObject*>(code), address};
    if (!visit({entry, frames.identity(), frames.globals()})) return;
  }
}

template <typename Visit>
bool visit_thread(PyThreadState* thread, Visit visit) {
  if (current_walker() == Walker::kInterpreter) [[likely]] {
    visit_with<compat::InterpreterFrames>(thread, visit);
    return true;
  }
  visit_with<FrameObjects>(thread, visit);
  return !PyErr_Occurred();
}

}  // namespace

Walker current_walker() { return g_walker.load(std::memory_order_relaxed); }
void set_walker(Walker walker) { g_walker.store(walker, std::memory_order_relaxed); }

bool walk(WalkRange range, Entries& out) {
  if (range.limit == PY_SSIZE_T_MAX) return gather(out, range.skip, [](Entry) { return true; });
  return gather(out, range.skip, [&range](Entry) { return range.limit-- > 0; });
}

// It runs once for a node, on cold caches, where a small loop beats an unrolled one.
bool walk_to(std::span<PyObject* const> roots, Entries& out) {
  return visit_thread(PyThreadState_Get(), [&](const RunningFrame& frame) {
    for (const PyObject* root : roots) {
      if (root == frame.entry.object) return false;
    }
    out.push(frame.entry);
    return true;
  });
}

bool visit_frames(FrameVisitor visit) { return visit_thread(PyThreadState_Get(), visit); }

bool visit_frames_of(const std::atomic<PyThreadState*>& thread, FrameVisitor visit) {
  if constexpr (!compat::OtherThreadsStopped::kIsPossible) return true;
  const compat::OtherThreadsStopped stopped;
  PyThreadState* const state = thread.load();
  return !state || visit_thread(state, visit);
}

bool visit_frames_of_all(unsigned long& thread, FrameVisitor visit) {
  if constexpr (!compat::OtherThreadsStopped::kIsPossible) return true;
  const compat::OtherThreadsStopped stopped;
  bool is_whole = true;
  for_each_thread([&](PyThreadState* state) {
    thread = state->thread_id;
    is_whole = is_whole && visit_thread(state, visit);
  });
  return is_whole;
}

PyObject* variables_of(PyObject* frame) {
  if (!PyFrame_Check(frame)) return PyErr_Format(PyExc_TypeError, "expected a frame");
  PyObject* variables = PyDict_New();
  const auto add = [&](PyObject* name, PyObject* value) {
    if (variables && value && PyDict_SetItem(variables, name, value) < 0) Py_CLEAR(variables);
  };
  compat::visit_variables(reinterpret_cast<PyFrameObject*>(frame), add);
  return variables;
}

}  // namespace fastframes
