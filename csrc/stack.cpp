#include "stack.h"

#include <vector>

#include "code_record.h"
#include "stack_table.h"
#include "text.h"
#include "walkers.h"

namespace fastframes {

PyTypeObject* stack_type = nullptr;

namespace {

PyObject* g_skip = nullptr;
PyObject* g_limit = nullptr;

// Keywords in source are interned, as these names are.
bool is_keyword(PyObject* keyword, PyObject* name) {
  return keyword == name || PyUnicode_Compare(keyword, name) == 0;
}

Py_ssize_t unusual_count(PyObject* value, const char* name) {
  PyErr_Clear();
  if (!PyIndex_Check(value) || PyBool_Check(value)) {
    fail(PyExc_TypeError, "%s must be an int, not %s", name, Py_TYPE(value)->tp_name);
  }
  const Py_ssize_t count = PyNumber_AsSsize_t(value, nullptr);  // Clamps instead of overflowing.
  if (count == -1 && PyErr_Occurred()) throw py::error_already_set();
  if (count < 0) fail(PyExc_ValueError, "%s must not be negative", name);
  return count;
}

inline Py_ssize_t count_argument(PyObject* value, const char* name) {
  const Py_ssize_t count = PyLong_CheckExact(value) ? PyLong_AsSsize_t(value) : -1;
  return count >= 0 ? count : unusual_count(value, name);
}

WalkRange range_arguments(PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  if (positional > 2) {
    fail(PyExc_TypeError, "extract() takes at most 2 arguments (%zd given)", positional);
  }
  PyObject* skip = positional > 0 ? args[0] : nullptr;
  PyObject* limit = positional > 1 ? args[1] : nullptr;
  for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    PyObject** value = is_keyword(keyword, g_skip)    ? &skip
                       : is_keyword(keyword, g_limit) ? &limit
                                                      : nullptr;
    if (!value) fail(PyExc_TypeError, "extract() got an unexpected keyword argument %R", keyword);
    if (*value) fail(PyExc_TypeError, "extract() got multiple values for argument %R", keyword);
    *value = args[positional + i];
  }
  WalkRange range;
  if (skip) range.skip = count_argument(skip, "skip");
  if (limit && limit != Py_None) range.limit = count_argument(limit, "limit");
  return range;
}

FASTFRAMES_GNU(always_inline) inline py::object capture(PyTypeObject* type, WalkRange range) {
  Entries entries;
  if (!walk(range, entries)) throw py::error_already_set();
  return intern_stack(entries, type);
}

PyObject* extract(PyObject*, PyObject* const* args, Py_ssize_t positional, PyObject* keywords) {
  return entry_point(
      [&] { return capture(stack_type, range_arguments(args, positional, keywords)); });
}

PyObject* stack_capture(PyObject* type, PyObject* skip) {
  return entry_point([&] {
    return capture(reinterpret_cast<PyTypeObject*>(type), {.skip = count_argument(skip, "skip")});
  });
}

PyObject* stack_capture_without_code(PyObject* type, PyObject* skip) {
  return entry_point([&] {
    Entries running, entries;
    if (!walk({.skip = count_argument(skip, "skip")}, running)) throw py::error_already_set();
    drop_code(running.view(), entries);
    return intern_stack(entries, reinterpret_cast<PyTypeObject*>(type));
  });
}

PyObject* stack_new(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  return entry_point([&] {
    static const char* names[] = {"frames", nullptr};
    PyObject* iterable = nullptr;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O:Stack", const_cast<char**>(names),
                                     &iterable)) {
      throw py::error_already_set();
    }
    const py::object frames =
        checked(run_python([&] { return iterable ? PySequence_Tuple(iterable) : PyTuple_New(0); }));
    Entries entries;
    for (Py_ssize_t i = PyTuple_GET_SIZE(frames.ptr()); i-- > 0;) {
      PyObject* frame = PyTuple_GET_ITEM(frames.ptr(), i);
      if (!Py_IS_TYPE(frame, frame_type)) {
        fail(PyExc_TypeError, "a Stack holds Frames, not %s", Py_TYPE(frame)->tp_name);
      }
      entries.push(entry_for(as_frame(frame)));
    }
    return intern_stack(entries, type);
  });
}

void stack_dealloc(PyObject* self) {
  Stack* stack = as_stack(self);
  {
    compat::Lock lock;
    forget_stack(stack);
  }
  for (const Entry& entry : stack->entries()) compat::decref(entry.object);
  free_stack(stack);
}

PyObject* stack_cleanup(PyObject* self, PyObject*) {
  return entry_point([&] {
    Stack* stack = as_stack(self);
    // Released last: freeing code can run finalizers, and they may read this stack.
    std::vector<py::object> code_objects;
    for (Entry& entry : stack->entries()) {
      if (!entry.holds_code()) continue;
      const Entry replacement = without_code(entry);
      code_objects.reserve(stack->entries().size());
      forget_stack(stack);
      code_objects.push_back(checked(entry.object));
      entry = replacement;
      Py_INCREF(entry.object);
    }
    return py::none();
  });
}

Py_ssize_t stack_length(PyObject* self) { return Py_SIZE(self); }

// Python counts from the outermost frame.
Entry entry_at(PyObject* self, Py_ssize_t index) {
  if (index < 0 || index >= Py_SIZE(self)) throw py::index_error("stack index out of range");
  return as_stack(self)->entries()[Py_SIZE(self) - 1 - index];
}

PyObject* stack_item(PyObject* self, Py_ssize_t index) {
  return entry_point([&] { return borrowed(frame_of(entry_at(self, index))); });
}

py::object slice_of(PyObject* self, PyObject* slice) {
  Py_ssize_t start, stop, step;
  if (PySlice_Unpack(slice, &start, &stop, &step) < 0) throw py::error_already_set();
  Entries entries;
  for (Py_ssize_t i = PySlice_AdjustIndices(Py_SIZE(self), &start, &stop, step); i-- > 0;) {
    entries.push(entry_at(self, start + i * step));
  }
  return intern_stack(entries);
}

PyObject* stack_subscript(PyObject* self, PyObject* key) {
  return entry_point([&] {
    if (PySlice_Check(key)) return slice_of(self, key);
    if (!PyIndex_Check(key)) {
      fail(PyExc_TypeError, "stack indices must be integers or slices, not %s",
           Py_TYPE(key)->tp_name);
    }
    const Py_ssize_t index = PyNumber_AsSsize_t(key, PyExc_IndexError);
    if (index == -1 && PyErr_Occurred()) throw py::error_already_set();
    return borrowed(frame_of(entry_at(self, index < 0 ? index + Py_SIZE(self) : index)));
  });
}

PyObject* stack_iter(PyObject* self) {
  return entry_point([&] {
    const py::object frames = checked(PyTuple_New(Py_SIZE(self)));
    for (Py_ssize_t i = 0; i < Py_SIZE(self); ++i) {
      PyTuple_SET_ITEM(frames.ptr(), i, borrowed(frame_of(entry_at(self, i))).release().ptr());
    }
    return checked(PyObject_GetIter(frames.ptr()));
  });
}

PyObject* stack_compare(PyObject* self, PyObject* other, int op) {
  if (!PyObject_TypeCheck(other, stack_type) || (op != Py_EQ && op != Py_NE)) {
    Py_RETURN_NOTIMPLEMENTED;
  }
  return entry_point([&] {
    const auto same = [](Entry a, Entry b) {
      return place_of(frame_of(a)) == place_of(frame_of(b));
    };
    return equality_result(self == other || std::ranges::equal(as_stack(self)->entries(),
                                                               as_stack(other)->entries(), same),
                           op);
  });
}

Py_hash_t stack_hash(PyObject* self) {
  return entry_point([&] {
    Stack* stack = as_stack(self);
    if (stack->value_hash == -1) {
      Py_uhash_t hash = 0;
      for (Entry entry : stack->entries()) hash = hash * 1000003 + hash_place(frame_of(entry));
      stack->value_hash = static_cast<Py_hash_t>(hash >> 1);
    }
    return stack->value_hash;
  });
}

PyObject* stack_format(PyObject* self, PyObject*) {
  return entry_point([&] { return Formatter().format(as_stack(self)); });
}

PyMethodDef stack_methods[] = {
    {"format", stack_format, METH_NOARGS,
     "format($self, /)\n--\n\nThe text that `traceback.format_list` gives, one string a frame."},
    {"cleanup", stack_cleanup, METH_NOARGS,
     "cleanup($self, /)\n--\n\nLet go of the code objects, and keep every frame.\n\n"
     "The garbage collector cannot see a reference cycle that runs through a code object."},
    {"_capture", stack_capture, METH_O | METH_CLASS,
     "_capture($type, skip, /)\n--\n\n`extract`, for a subclass."},
    {"_capture_without_code", stack_capture_without_code, METH_O | METH_CLASS,
     "_capture_without_code($type, skip, /)\n--\n\nThe same, as if cleaned up at once."},
    {},
};

PyMethodDef extract_definition = {
    "extract", method(extract), METH_FASTCALL | METH_KEYWORDS,
    "extract(skip=0, limit=None)\n--\n\nCapture this thread's Python stack.\n\n"
    "The innermost frame is the caller's. `skip` leaves out that many innermost frames, and\n"
    "`limit` keeps only that many of the innermost that remain."};

const char kStackDoc[] =
    "Stack(frames=())\n--\n\nAn immutable sequence of Frames, outermost first and innermost last.";

}  // namespace

Stack* checked_stack(py::handle object) {
  if (!PyObject_TypeCheck(object.ptr(), stack_type)) {
    fail(PyExc_TypeError, "expected a Stack, not %s", Py_TYPE(object.ptr())->tp_name);
  }
  return as_stack(object);
}

// A raw fastcall: pybind11's dispatch would cost more than the whole capture.
py::object make_extract(py::handle module_name) {
  g_skip = interned("skip");
  g_limit = interned("limit");
  return checked(PyCFunction_NewEx(&extract_definition, nullptr, module_name.ptr()));
}

py::object init_stack_type() {
  PyType_Slot slots[] = {
      slot(Py_tp_new, stack_new),
      slot(Py_tp_dealloc, stack_dealloc),
      slot(Py_tp_iter, stack_iter),
      slot(Py_tp_richcompare, stack_compare),
      slot(Py_tp_hash, stack_hash),
      slot(Py_sq_length, stack_length),
      slot(Py_sq_item, stack_item),
      slot(Py_mp_subscript, stack_subscript),
      {Py_tp_methods, stack_methods},
      {Py_tp_doc, const_cast<char*>(kStackDoc)},
      {},
  };
  stack_type = make_type({"fastframes.Stack", sizeof(Stack), sizeof(Entry),
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots});
  return borrowed(stack_type);
}

}  // namespace fastframes
