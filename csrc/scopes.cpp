#include "scopes.h"

#include <vector>

namespace fastframes {

struct ThreadScopes {
  // Raw references: a thread's storage is destroyed without the GIL.
  struct Open {
    PyObject* scope;
    PyObject* on_end;  // May be None.
  };
  std::vector<Open> open;
  size_t owners = 0;
};

namespace {

thread_local ThreadScopes t_scopes;

// The call's own error, if it has one, goes on.
void notify_of_end(PyObject* on_end) {
  PyObject* error = PyErr_Occurred() ? compat::take_exception() : nullptr;
  PyObject* result = run_python([&] { return PyObject_CallNoArgs(on_end); });
  if (!result) PyErr_WriteUnraisable(on_end);
  Py_XDECREF(result);
  if (error) compat::restore_exception(error);
}

py::object enter(PyObject* scope, PyObject* on_end) {
  ThreadScopes& thread = t_scopes;
  if (thread.owners == 0) fail(PyExc_RuntimeError, "%s", "no wrapped call would end this scope");
  if (on_end != Py_None && !PyCFunction_Check(on_end)) {
    throw py::type_error("on_end must be a built-in function, which no interrupt can cut short");
  }
  thread.open.push_back({scope, on_end});
  Py_INCREF(scope);
  Py_INCREF(on_end);
  return borrowed(scope);
}

bool is_a(const ThreadScopes::Open& open, PyObject* type) {
  return Py_IS_TYPE(open.scope, reinterpret_cast<PyTypeObject*>(type));
}

PyObject* enter_scope(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return entry_point([&] {
    if (count < 1 || count > 2) throw py::type_error("enter_scope() takes 1 or 2 arguments");
    return enter(args[0], count > 1 ? args[1] : Py_None);
  });
}

PyObject* innermost_scope(PyObject*, PyObject* type) {
  const auto& open = t_scopes.open;
  for (auto each = open.rbegin(); each != open.rend(); ++each) {
    if (is_a(*each, type)) return Py_NewRef(each->scope);
  }
  Py_RETURN_NONE;
}

PyObject* open_scopes(PyObject*, PyObject* type) {
  return entry_point([&]() -> py::object {
    py::list found;
    for (const auto& each : t_scopes.open) {
      if (is_a(each, type)) found.append(each.scope);
    }
    return found;
  });
}

PyMethodDef functions[] = {
    {"enter_scope", method(enter_scope), METH_FASTCALL,
     "enter_scope(scope, on_end=None, /)\n--\n\nOpen `scope` until the wrapped call ends, and "
     "return it.\n\nFor a `before` callback. `on_end` is a built-in, such as a lock's `release`."},
    {"innermost_scope", innermost_scope, METH_O,
     "innermost_scope(kind, /)\n--\n\nThis thread's newest open scope of that exact type, or "
     "None."},
    {"open_scopes", open_scopes, METH_O,
     "open_scopes(kind, /)\n--\n\nThis thread's open scopes of that exact type, outermost first."},
    {},
};

}  // namespace

ScopeOwner::ScopeOwner() : thread_(t_scopes), depth_(thread_.open.size()) { ++thread_.owners; }

ScopeOwner::~ScopeOwner() {
  --thread_.owners;
  while (thread_.open.size() > depth_) {
    const auto [scope, on_end] = thread_.open.back();
    thread_.open.pop_back();  // First, since freeing a scope can run any code.
    if (on_end != Py_None) notify_of_end(on_end);
    Py_DECREF(on_end);
    Py_DECREF(scope);
  }
}

void define_scopes(py::module_& module) {
  if (PyModule_AddFunctions(module.ptr(), functions) < 0) throw py::error_already_set();
}

}  // namespace fastframes
