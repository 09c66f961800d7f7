#define Py_BUILD_CORE_MODULE
#include "walkers.h"

#include <atomic>

namespace fastframes {
namespace {

std::atomic<Walker> g_walker = compat::kTestedPython ? Walker::kInterpreter : Walker::kPublic;

// Reads frame objects through the public API, as `compat::InterpreterFrames` reads CPython's own.
class FrameObjects {
 public:
  bool next(PyCodeObject*& code, uintptr_t& address) {
    if (!frame_) return false;
    code = PyFrame_GetCode(frame_.get());
    Py_DECREF(code);
    address = compat::instruction_address(code, compat::offset_of(frame_.get()));
    frame_.reset(PyFrame_GetBack(frame_.get()));
    return true;
  }

 private:
  struct Release {
    void operator()(PyFrameObject* frame) const { Py_DECREF(frame); }
  };
  std::unique_ptr<PyFrameObject, Release> frame_{PyThreadState_GetFrame(PyThreadState_Get())};
};

template <typename Frames, typename Keeps>
void gather_from(Entries& out, Py_ssize_t skip, Keeps keeps) {
  Frames frames;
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

}  // namespace

Walker current_walker() { return g_walker.load(std::memory_order_relaxed); }
void set_walker(Walker walker) { g_walker.store(walker, std::memory_order_relaxed); }

bool walk(WalkRange range, Entries& out) {
  if (range.limit == PY_SSIZE_T_MAX) return gather(out, range.skip, [](Entry) { return true; });
  return gather(out, range.skip, [&range](Entry) { return range.limit-- > 0; });
}

bool walk_to(std::span<PyObject* const> roots, Entries& out) {
  return gather(out, 0, [roots](Entry entry) {
    return std::find(roots.begin(), roots.end(), entry.object) == roots.end();
  });
}

}  // namespace fastframes
