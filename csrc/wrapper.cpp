#include "wrapper.h"

#include <atomic>

namespace fastframes {
namespace {

struct Wrapper {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  PyObject* dict;
  PyObject* function;
  PyObject* on_fault;
  // Each of these may be None.
  PyObject* instead;
  PyObject* before;
  PyObject* after;
  PyObject* failed;
  std::atomic<bool> retired;
};

constexpr PyObject* Wrapper::* kReferences[] = {
    &Wrapper::dict,   &Wrapper::function, &Wrapper::on_fault, &Wrapper::instead,
    &Wrapper::before, &Wrapper::after,    &Wrapper::failed};

Wrapper* as_wrapper(PyObject* self) { return reinterpret_cast<Wrapper*>(self); }

py::object steal(PyObject* object) { return py::reinterpret_steal<py::object>(object); }

py::object call(PyObject* function, PyObject* const* args, size_t count,
                PyObject* keywords = nullptr) {
  return steal(run_python([&] { return PyObject_Vectorcall(function, args, count, keywords); }));
}

// One call of a wrapper. Every method returns null with a Python error set, and never throws.
class Call {
 public:
  Call(Wrapper* wrapper, PyObject* const* args, size_t count, PyObject* keywords)
      : wrapper_(wrapper), args_(args), count_(count), keywords_(keywords) {}

  py::object run() {
    if (wrapper_->retired) return forward(wrapper_->function);
    if (wrapper_->instead != Py_None) {
      py::object result = shield(forward(wrapper_->instead), Py_NotImplemented);
      if (result.ptr() != Py_NotImplemented) return result;
    }
    if (wrapper_->before != Py_None) {
      state_ = shield(forward(wrapper_->before), Py_None);
      if (!state_) return {};
      if (state_.is_none()) return forward(wrapper_->function);
    }
    py::object result = forward(wrapper_->function);
    return result ? succeeded(std::move(result)) : raised();
  }

 private:
  py::object forward(PyObject* function) const { return call(function, args_, count_, keywords_); }

  py::object succeeded(py::object result) const {
    if (wrapper_->after == Py_None) return result;
    py::object replacement = shield(notify(wrapper_->after, result.ptr()), Py_None);
    return replacement.is_none() ? result : replacement;
  }

  py::object raised() const {
    if (wrapper_->failed == Py_None) return {};
    py::object error = steal(compat::take_exception());
    if (shield(notify(wrapper_->failed, error.ptr()), Py_None)) {
      compat::restore_exception(error.release().ptr());
    }
    return {};
  }

  // Calls `callback(outcome, state)`, or without a state, `callback(outcome, *args, **kwargs)`.
  py::object notify(PyObject* callback, PyObject* outcome) const {
    if (state_) {
      PyObject* const args[] = {outcome, state_.ptr()};
      return call(callback, args, 2);
    }
    const py::object bound = steal(PyMethod_New(callback, outcome));
    return bound ? forward(bound.ptr()) : py::object();
  }

  // Reports a callback's Exception and goes on with `fallback`. KeyboardInterrupt gets through.
  py::object shield(py::object result, PyObject* fallback) const {
    if (result || !PyErr_ExceptionMatches(PyExc_Exception)) return result;
    py::object fault = steal(compat::take_exception());
    if (!call(wrapper_->on_fault, &fault.ptr(), 1)) {
      if (!PyErr_ExceptionMatches(PyExc_Exception)) return {};
      PyErr_WriteUnraisable(wrapper_->on_fault);
    }
    return borrowed(fallback);
  }

  Wrapper* wrapper_;
  PyObject* const* args_;
  size_t count_;
  PyObject* keywords_;
  py::object state_;
};

PyObject* wrapper_call(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  // Uninstalling during the call drops the reference that the caller borrowed.
  const py::object keep_alive = borrowed(self);
  return Call(as_wrapper(self), args, count, keywords).run().release().ptr();
}

PyObject* wrapper_new(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"function", "on_fault", "instead", "before",
                                "after",    "failed",   nullptr};
  PyObject *function, *on_fault;
  PyObject *instead = Py_None, *before = Py_None, *after = Py_None, *failed = Py_None;
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO|OOOO:Wrapper", const_cast<char**>(names),
                                   &function, &on_fault, &instead, &before, &after, &failed)) {
    return nullptr;
  }
  PyObject* self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  Wrapper* wrapper = as_wrapper(self);
  wrapper->vectorcall = wrapper_call;
  wrapper->function = Py_NewRef(function);
  wrapper->on_fault = Py_NewRef(on_fault);
  wrapper->instead = Py_NewRef(instead);
  wrapper->before = Py_NewRef(before);
  wrapper->after = Py_NewRef(after);
  wrapper->failed = Py_NewRef(failed);
  new (&wrapper->retired) std::atomic<bool>(false);
  return self;
}

// There is no tp_clear: the fields never change, so a cycle has a mutable link elsewhere.
int wrapper_traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  for (auto field : kReferences) Py_VISIT(as_wrapper(self)->*field);
  return 0;
}

void wrapper_dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  for (auto field : kReferences) Py_XDECREF(as_wrapper(self)->*field);
  free_instance(self);
}

PyObject* wrapper_bind(PyObject* self, PyObject* instance, PyObject*) {
  return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

// Attributes such as `__code__` and `cache_clear` are the wrapped function's.
PyObject* wrapper_getattr(PyObject* self, PyObject* name) {
  PyObject* value = PyObject_GenericGetAttr(self, name);
  if (value || !PyErr_ExceptionMatches(PyExc_AttributeError)) return value;
  PyErr_Clear();
  return PyObject_GetAttr(as_wrapper(self)->function, name);
}

PyObject* wrapper_retire(PyObject* self, PyObject*) {
  as_wrapper(self)->retired = true;
  Py_RETURN_NONE;
}

PyMethodDef wrapper_methods[] = {
    {"retire", wrapper_retire, METH_NOARGS,
     "retire($self, /)\n--\n\nOnly pass calls on from now, wherever a reference is left."},
    {},
};

PyMemberDef wrapper_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Wrapper, vectorcall), READONLY, nullptr},
    {"__dictoffset__", T_PYSSIZET, offsetof(Wrapper, dict), READONLY, nullptr},
    {},
};

PyGetSetDef wrapper_attributes[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr},
    {},
};

}  // namespace

py::object init_wrapper_type() {
  PyType_Slot slots[] = {
      slot(Py_tp_new, wrapper_new),           slot(Py_tp_dealloc, wrapper_dealloc),
      slot(Py_tp_traverse, wrapper_traverse), slot(Py_tp_call, PyVectorcall_Call),
      slot(Py_tp_descr_get, wrapper_bind),    slot(Py_tp_getattro, wrapper_getattr),
      {Py_tp_methods, wrapper_methods},       {Py_tp_members, wrapper_members},
      {Py_tp_getset, wrapper_attributes},     {},
  };
  return borrowed(make_type({"fastframes._core.Wrapper", sizeof(Wrapper), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
                                 Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
                             slots}));
}

}  // namespace fastframes
