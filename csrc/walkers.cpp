#define Py_BUILD_CORE_MODULE
#include "walkers.h"

#include <atomic>

namespace fastframes {
namespace {

std::atomic<Walker> g_walker = compat::kTestedPython ? Walker::kInterpreter : Walker::kPublic;

template <typename Visit>
bool visit_frame_objects(Py_ssize_t skip, Visit visit) {
  using Owned = std::unique_ptr<PyFrameObject, decltype([](PyFrameObject* f) { Py_DECREF(f); })>;
  Owned frame(PyThreadState_GetFrame(PyThreadState_Get()));
  for (; frame; frame.reset(PyFrame_GetBack(frame.get()))) {
    if (skip-- > 0) continue;
    PyCodeObject* code = PyFrame_GetCode(frame.get());
    Py_DECREF(code);
    if (!visit(code, compat::offset_of(frame.get()))) return true;
  }
  return !PyErr_Occurred();
}

// `keep(entry, push)` returns false to end the walk.
template <typename Keep>
bool gather(Entries& out, Py_ssize_t skip, Keep keep) {
  const auto visitor = [&](auto push) {
    return [=](PyCodeObject* code, Py_ssize_t offset) mutable {
      return keep(Entry{reinterpret_cast<PyObject*>(code), offset}, push);
    };
  };
  if (current_walker() == Walker::kInterpreter) {
    out.fill([&](auto push) { compat::visit_interpreter_frames(skip, visitor(push)); });
    return true;
  }
  bool succeeded = false;
  out.fill([&](auto push) { succeeded = visit_frame_objects(skip, visitor(push)); });
  return succeeded;
}

}  // namespace

Walker current_walker() { return g_walker.load(std::memory_order_relaxed); }
void set_walker(Walker walker) { g_walker.store(walker, std::memory_order_relaxed); }

bool walk(WalkRange range, Entries& out) {
  if (range.limit == PY_SSIZE_T_MAX) {
    return gather(out, range.skip, [](Entry entry, auto push) {
      push(entry);
      return true;
    });
  }
  return gather(out, range.skip, [limit = range.limit](Entry entry, auto push) mutable {
    if (limit-- == 0) return false;
    push(entry);
    return true;
  });
}

bool walk_to(std::span<PyObject* const> roots, Entries& out) {
  return gather(out, 0, [roots](Entry entry, auto push) {
    if (std::find(roots.begin(), roots.end(), entry.object) != roots.end()) return false;
    push(entry);
    return true;
  });
}

}  // namespace fastframes
