// Glue for the types that are written against the raw C API.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <cstring>
#include <memory>
#include <new>
#include <thread>
#include <type_traits>

#include "compat.h"

namespace fastframes {

namespace py = pybind11;

// Takes ownership of a C API result, or throws the error that came instead.
template <typename T>
py::object checked(T* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(result));
}

template <typename T>
py::object borrowed(T* object) {
  return py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(object));
}

// Never released.
inline PyObject* interned(const char* name) {
  return checked(PyUnicode_InternFromString(name)).release().ptr();
}

// Makes a C API call that can run Python code.
//
// At exit, Python before 3.14 ends a daemon thread by unwinding it, and our destructors would then
// touch objects without the GIL. Park the thread instead, as later versions do.
template <typename Call>
PyObject* run_python(Call call) {
  struct Parking {
    bool returned = false;
    ~Parking() {
      while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } parking;
  PyObject* result = call();
  parking.returned = true;
  return result;
}

// `PyObject_Vectorcall`, inline and through `run_python`. Where a wrapper is called now and then,
// its cost is that of its cold jumps, and this halves their number.
inline PyObject* vectorcall(PyObject* function, PyObject* const* args, size_t count,
                            PyObject* keywords = nullptr) {
  const PyTypeObject* type = Py_TYPE(function);
  vectorcallfunc own = nullptr;
  if (type->tp_flags & Py_TPFLAGS_HAVE_VECTORCALL) {
    std::memcpy(&own, reinterpret_cast<char*>(function) + type->tp_vectorcall_offset, sizeof(own));
  }
  return run_python(
      [&] { return (own ? own : PyObject_Vectorcall)(function, args, count, keywords); });
}

// Runs `body` as a C API entry point: under the lock, with C++ exceptions turned into Python's.
template <typename Body>
auto entry_point(Body body) noexcept {
  constexpr bool returns_number = std::is_integral_v<decltype(body())>;
  try {
    compat::Lock lock;
    if constexpr (returns_number) {
      return body();
    } else {
      return body().release().ptr();
    }
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_SystemError, error.what());
  }
  if constexpr (returns_number) {
    return static_cast<decltype(body())>(-1);
  } else {
    return static_cast<PyObject*>(nullptr);
  }
}

template <typename... Args>
[[noreturn]] void fail(PyObject* type, const char* format, Args... args) {
  PyErr_Format(type, format, args...);
  throw py::error_already_set();
}

template <typename Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

template <typename Function>
PyCFunction method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

// The type is never released: instances may outlive the module at exit.
inline PyTypeObject* make_type(PyType_Spec spec) {
  return reinterpret_cast<PyTypeObject*>(checked(PyType_FromSpec(&spec)).release().ptr());
}

inline void free_instance(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

// A builtin that calls `body(args, count, keywords)`, as a vectorcall has them.
// It is for hot paths, where pybind11's dispatch would cost as much as the work.
template <typename Body>
py::object variadic_function(Body body, const char* name = "raw_function",
                             const char* doc = nullptr) {
  struct Closure {
    PyObject ob_base;
    Body body;
  };
  static constexpr auto run = [](PyObject* self, PyObject* const* args, Py_ssize_t count,
                                 PyObject* keywords) {
    return entry_point(
        [&] { return reinterpret_cast<Closure*>(self)->body(args, count, keywords); });
  };
  static constexpr auto dealloc = [](PyObject* self) {
    reinterpret_cast<Closure*>(self)->body.~Body();
    free_instance(self);
  };
  static PyType_Slot slots[] = {slot(Py_tp_dealloc, +dealloc), {}};
  static PyTypeObject* const type =
      make_type({"fastframes._core.Closure", sizeof(Closure), 0,
                 Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots});
  static PyMethodDef definition = {name, method(+run), METH_FASTCALL | METH_KEYWORDS, doc};
  PyObject* closure = checked(type->tp_alloc(type, 0)).release().ptr();
  new (&reinterpret_cast<Closure*>(closure)->body) Body(std::move(body));
  return checked(PyCFunction_New(&definition, checked(closure).ptr()));
}

// The same for `body(args)` with at least `kArguments` of them. It ignores any others.
template <Py_ssize_t kArguments, typename Body>
py::object raw_function(Body body) {
  return variadic_function([body](PyObject* const* args, Py_ssize_t count, PyObject*) {
    if (count < kArguments) throw py::type_error("too few positional arguments");
    return body(args);
  });
}

inline bool is_true(int result) {
  if (result < 0) throw py::error_already_set();
  return result;
}

// For the result of a call, which is null if that failed.
inline bool is_true(const py::object& value) {
  return is_true(value ? PyObject_IsTrue(value.ptr()) : -1);
}

inline py::object equality_result(bool equal, int op) { return py::bool_(equal == (op == Py_EQ)); }

}  // namespace fastframes
