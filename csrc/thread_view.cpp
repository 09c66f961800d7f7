#include "thread_view.h"

#include <map>
#include <vector>

#include "stack_table.h"
#include "walkers.h"

namespace fastframes {
namespace {

// Of the thread that makes it, which must close it before it ends.
class ThreadView {
 public:
  // The code, offset and globals of each frame, innermost first. None once it is closed.
  py::list frames() const {
    struct Held {
      py::object code;
      int offset;
      py::object globals;
    };
    std::vector<Held> held;
    const auto hold = [&](const RunningFrame& frame) {
      held.push_back({borrowed(frame.entry.object), frame.entry.offset(), borrowed(frame.globals)});
      return true;
    };
    if (!visit_frames_of(thread_, hold)) throw py::error_already_set();

    py::list found;
    for (const Held& each : held)
      found.append(py::make_tuple(each.code, each.offset, each.globals));
    return found;
  }

  // Makes a builtin that closes it.
  py::object closer() {
    return raw_function<0>([this, alive = py::cast(this)](PyObject* const*) {
      thread_ = nullptr;
      return py::none();
    });
  }

 private:
  std::atomic<PyThreadState*> thread_ = PyThreadState_Get();
};

// The stack of each thread that runs Python code, by its `threading.get_ident()`.
py::dict stacks_of_threads() {
  std::map<unsigned long, Entries> by_thread;
  std::vector<py::object> alive;  // A thread may leave its frames as soon as the walk is over.
  unsigned long thread = 0;
  const auto hold = [&](const RunningFrame& frame) {
    alive.push_back(borrowed(frame.entry.object));
    by_thread[thread].push(frame.entry);
    return true;
  };
  if (!visit_frames_of_all(thread, hold)) throw py::error_already_set();

  const compat::Lock lock;
  py::dict stacks;
  for (const auto& [ident, entries] : by_thread) stacks[py::int_(ident)] = intern_stack(entries);
  return stacks;
}

int call_once(PyObject* function, PyFrameObject*, int, PyObject*) {
  const py::object alive = borrowed(function);
  PyEval_SetProfile(nullptr, nullptr);
  PyObject* result = run_python([&] { return PyObject_CallNoArgs(function); });
  Py_XDECREF(result);
  return result ? 0 : -1;
}

// Has each other thread call `function` at its next call or return. That takes the place of a
// profile function, so if any thread has one, this does nothing and returns false.
bool call_on_other_threads(py::handle function) {
  bool is_taken = false;
  for_each_thread([&](PyThreadState* thread) { is_taken |= thread->c_profilefunc != nullptr; });
  if (is_taken) return false;
  compat::set_profile_of_all_threads(call_once, function.ptr());
  PyEval_SetProfile(nullptr, nullptr);
  return true;
}

}  // namespace

void define_thread_view(py::module_& module) {
  py::class_<ThreadView>(module, "ThreadView")
      .def(py::init())
      .def("frames", &ThreadView::frames)
      .def("closer", &ThreadView::closer);
  module.def("stacks_of_threads", stacks_of_threads);
  module.def("call_on_other_threads", call_on_other_threads);
}

}  // namespace fastframes
