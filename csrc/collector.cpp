#include "collector.h"

#include <optional>

namespace fastframes {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long kOldestGeneration = 2;

thread_local std::optional<Clock::time_point> t_start;
thread_local std::chrono::duration<double> t_total{};

PyObject* time_collection(PyObject*, PyObject* const* args, Py_ssize_t count) {
  if (count != 2 || !PyUnicode_Check(args[0]) || !PyDict_Check(args[1])) {
    return PyErr_Format(PyExc_TypeError, "time_collection() takes a str and a dict");
  }
  PyObject* generation = PyDict_GetItemString(args[1], "generation");
  if (!generation || !PyLong_Check(generation) || PyLong_AsLong(generation) < kOldestGeneration) {
    return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
  }
  if (PyUnicode_CompareWithASCIIString(args[0], "start") == 0) {
    t_start = Clock::now();
  } else if (t_start) {
    t_total += Clock::now() - *t_start;
    t_start.reset();
  }
  Py_RETURN_NONE;
}

PyObject* collection_seconds(PyObject*, PyObject*) { return PyFloat_FromDouble(t_total.count()); }

PyMethodDef functions[] = {
    {"time_collection", method(time_collection), METH_FASTCALL,
     "time_collection(phase, info, /)\n--\n\nA callback for `gc.callbacks`."},
    {"collection_seconds", collection_seconds, METH_NOARGS,
     "collection_seconds()\n--\n\nThe time that this thread has spent in timed full collections."},
    {},
};

}  // namespace

void define_collector_clock(py::module_& module) {
  if (PyModule_AddFunctions(module.ptr(), functions) < 0) throw py::error_already_set();
}

}  // namespace fastframes
