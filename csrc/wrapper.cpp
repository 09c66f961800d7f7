#include "wrapper.h"

#include <utility>

#include "scopes.h"

namespace fastframes {
namespace {

struct Wrapper {
  PyObject ob_base;
  vectorcallfunc vectorcall;
  PyObject* dict;  // The function's own, for `inspect.getattr_static`. May be null.
  PyObject* weak_references;
  PyObject* function;  // Read it with function_of().
  PyObject* on_fault;
  // Each of these may be None.
  PyObject* instead;
  PyObject* before;
  PyObject* after;
  PyObject* failed;
};

constexpr PyObject* Wrapper::* kReferences[] = {
    &Wrapper::dict,   &Wrapper::function, &Wrapper::on_fault, &Wrapper::instead,
    &Wrapper::before, &Wrapper::after,    &Wrapper::failed};

Wrapper* as_wrapper(PyObject* self) { return reinterpret_cast<Wrapper*>(self); }

py::object function_of(PyObject* self) {
  compat::Lock lock;
  return borrowed(as_wrapper(self)->function);
}

py::object steal(PyObject* object) { return py::reinterpret_steal<py::object>(object); }

py::object call(PyObject* function, PyObject* const* args, size_t count,
                PyObject* keywords = nullptr) {
  return steal(vectorcall(function, args, count, keywords));
}

// Whether the error being raised says that a function cannot take its arguments.
bool arguments_were_refused() {
  if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
  PyObject* error = compat::take_exception();
  const bool never_ran = !steal(PyException_GetTraceback(error));
  compat::restore_exception(error);
  return never_ran;
}

// One call of a wrapper. A method that fails returns null or false with a Python error set.
class Call {
 public:
  Call(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords)
      : wrapper_(as_wrapper(self)),
        function_(function_of(self)),
        args_(args),
        count_(count),
        keywords_(keywords) {}

  py::object run() {
    if (wrapper_->instead != Py_None) {
      py::object result = forward(wrapper_->instead);
      if (!result) return call_after_fault();
      if (result.ptr() != Py_NotImplemented) return result;
    }
    if (wrapper_->before == Py_None) return call_and_notify();
    const ScopeOwner owner;
    state_ = forward(wrapper_->before);
    if (!state_) return call_after_fault();
    return state_.is_none() ? forward(function_.ptr()) : call_and_notify();
  }

 private:
  py::object call_and_notify() const {
    py::object result = forward(function_.ptr());
    return result ? succeeded(std::move(result)) : raised();
  }

  py::object forward(PyObject* function) const { return call(function, args_, count_, keywords_); }

  // If both raise a TypeError, the arguments were at fault and the callback was not.
  py::object call_after_fault() const {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return {};
    const bool is_type_error = PyErr_ExceptionMatches(PyExc_TypeError);
    py::object fault = steal(compat::take_exception());
    py::object result = forward(function_.ptr());
    if (!result && is_type_error && PyErr_ExceptionMatches(PyExc_TypeError)) return {};
    py::object error = result ? py::object() : steal(compat::take_exception());
    if (!report(fault)) return {};
    if (error) compat::restore_exception(error.release().ptr());
    return result;
  }

  py::object succeeded(py::object result) const {
    if (wrapper_->after == Py_None) return result;
    py::object replacement = shield(notify(wrapper_->after, result.ptr()), Py_None);
    return replacement.is_none() ? result : replacement;
  }

  py::object raised() const {
    if (wrapper_->failed == Py_None || (!state_ && arguments_were_refused())) return {};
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
    return report(steal(compat::take_exception())) ? borrowed(fallback) : py::object();
  }

  bool report(py::object fault) const {
    if (call(wrapper_->on_fault, &fault.ptr(), 1)) return true;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_WriteUnraisable(wrapper_->on_fault);
    return true;
  }

  Wrapper* wrapper_;
  py::object function_;
  PyObject* const* args_;
  size_t count_;
  PyObject* keywords_;
  py::object state_;
};

PyObject* g_for_caller = nullptr;

// Puts the error that a `ForCaller` carries in its place.
void deliver_error() {
  if (!PyErr_ExceptionMatches(g_for_caller)) return;
  const py::object carrier = steal(compat::take_exception());
  const py::object arguments = steal(PyObject_GetAttrString(carrier.ptr(), "args"));
  if (PyObject* error = arguments ? PyTuple_GetItem(arguments.ptr(), 0) : nullptr) {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error)), error);
  }
}

PyObject* wrapper_call(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  // Uninstalling during the call drops the reference that the caller borrowed.
  const py::object keep_alive = borrowed(self);
  py::object result = Call(self, args, count, keywords).run();
  if (!result) deliver_error();
  return result.release().ptr();
}

// For a wrapper with no callbacks, such as the one that stays on each target.
PyObject* pass_on(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  py::object result = call(function_of(self).ptr(), args, count, keywords);
  if (!result) deliver_error();
  return result.release().ptr();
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
  const bool is_bare =
      instead == Py_None && before == Py_None && after == Py_None && failed == Py_None;
  wrapper->vectorcall = is_bare ? pass_on : wrapper_call;
  wrapper->function = Py_NewRef(function);
  wrapper->on_fault = Py_NewRef(on_fault);
  wrapper->instead = Py_NewRef(instead);
  wrapper->before = Py_NewRef(before);
  wrapper->after = Py_NewRef(after);
  wrapper->failed = Py_NewRef(failed);
  if (Py_IS_TYPE(function, type)) {
    wrapper->dict = Py_XNewRef(as_wrapper(function)->dict);
  } else if (PyFunction_Check(function)) {
    wrapper->dict = PyObject_GenericGetDict(function, nullptr);
    if (!wrapper->dict) Py_CLEAR(self);
  }
  return self;
}

// There is no tp_clear: a cycle also runs through a function or a dict, which have one.
int wrapper_traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  for (auto field : kReferences) Py_VISIT(as_wrapper(self)->*field);
  return 0;
}

void wrapper_dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  PyObject_ClearWeakRefs(self);
  for (auto field : kReferences) Py_XDECREF(as_wrapper(self)->*field);
  free_instance(self);
}

PyObject* wrapper_bind(PyObject* self, PyObject* instance, PyObject*) {
  return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

bool is_own_attribute(PyObject* name) {
  for (const char* own : {"__call__", "__get__", "__reduce__", "__reduce_ex__"}) {
    if (PyUnicode_CompareWithASCIIString(name, own) == 0) return true;
  }
  return false;
}

// `__class__` is the function's too. So `isinstance`, and with it `inspect`, `mock` and Dynamo,
// take the wrapper for a plain function.
PyObject* wrapper_getattr(PyObject* self, PyObject* name) {
  return is_own_attribute(name) ? PyObject_GenericGetAttr(self, name)
                                : PyObject_GetAttr(function_of(self).ptr(), name);
}

int wrapper_setattr(PyObject* self, PyObject* name, PyObject* value) {
  return PyObject_SetAttr(function_of(self).ptr(), name, value);
}

PyObject* wrapper_repr(PyObject* self) { return PyObject_Repr(function_of(self).ptr()); }

// A table that was keyed by the function still finds it.
Py_hash_t wrapper_hash(PyObject* self) { return PyObject_Hash(function_of(self).ptr()); }

PyObject* wrapper_compare(PyObject* self, PyObject* other, int op) {
  return PyObject_RichCompare(function_of(self).ptr(), other, op);
}

// For `pydoc`, which goes past our getattr.
PyObject* wrapper_doc(PyObject* self, void*) { return PyObject_GetAttrString(self, "__doc__"); }

// A name makes `pickle` save a reference and `copy` return the object itself, as for a function.
PyObject* wrapper_reduce(PyObject* self, PyObject*) {
  return PyObject_GetAttrString(self, "__qualname__");
}

PyMethodDef wrapper_methods[] = {
    {"__reduce__", wrapper_reduce, METH_NOARGS, nullptr},
    {},
};

PyMemberDef wrapper_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Wrapper, vectorcall), READONLY, nullptr},
    {"__dictoffset__", T_PYSSIZET, offsetof(Wrapper, dict), READONLY, nullptr},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Wrapper, weak_references), READONLY, nullptr},
    {},
};

PyGetSetDef wrapper_attributes[] = {
    {"__doc__", wrapper_doc, nullptr, nullptr, nullptr},
    {"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr},
    {},
};

PyTypeObject* wrapper_type = nullptr;

}  // namespace

py::object init_wrapper_type() {
  PyType_Slot slots[] = {
      slot(Py_tp_new, wrapper_new),           slot(Py_tp_dealloc, wrapper_dealloc),
      slot(Py_tp_traverse, wrapper_traverse), slot(Py_tp_call, PyVectorcall_Call),
      slot(Py_tp_descr_get, wrapper_bind),    slot(Py_tp_getattro, wrapper_getattr),
      slot(Py_tp_setattro, wrapper_setattr),  slot(Py_tp_repr, wrapper_repr),
      slot(Py_tp_hash, wrapper_hash),         slot(Py_tp_richcompare, wrapper_compare),
      {Py_tp_methods, wrapper_methods},       {Py_tp_members, wrapper_members},
      {Py_tp_getset, wrapper_attributes},     {},
  };
  wrapper_type = make_type({"fastframes._core.Wrapper", sizeof(Wrapper), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE |
                                Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
                            slots});
  return borrowed(wrapper_type);
}

py::object init_for_caller_type() {
  // No Exception, so that it passes the shield as an interrupt does.
  const py::object type = checked(PyErr_NewExceptionWithDoc(
      "fastframes._core.ForCaller",
      "Carries an error that a wrapper's callback means the caller to get, and so is no fault.",
      PyExc_BaseException, nullptr));
  g_for_caller = Py_NewRef(type.ptr());
  return type;
}

py::object only_if(py::object condition, py::object callback) {
  return variadic_function([=](PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
    if (!is_true(call(condition.ptr(), nullptr, 0))) return py::object(py::none());
    return checked(call(callback.ptr(), args, count, keywords).release().ptr());
  });
}

void redirect(py::handle wrapper, py::object function) {
  if (!Py_IS_TYPE(wrapper.ptr(), wrapper_type)) throw py::type_error("expected a Wrapper");
  steal(std::exchange(as_wrapper(wrapper.ptr())->function, function.release().ptr()));
}

}  // namespace fastframes
