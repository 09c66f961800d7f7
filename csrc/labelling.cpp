#include "labelling.h"

#include "node_texts.h"

namespace fastframes {
namespace {

// Public names of FX.
struct Names {
  PyObject* graph = interned("graph");
  PyObject* record_stack_traces = interned("record_stack_traces");
  PyObject* create_node = interned("create_node");
  PyObject* op = interned("op");
  PyObject* placeholder = interned("placeholder");
  PyObject* output = interned("output");
  PyObject* meta = interned("meta");
  PyObject* stack_trace = interned("stack_trace");
};

FASTFRAMES_GNU(always_inline) inline const Names& names() {
  static const Names instance;
  return instance;
}

py::object attribute(PyObject* object, PyObject* name) {
  return checked(run_python([&] { return PyObject_GetAttr(object, name); }));
}

py::object call(py::handle function, PyObject* argument) {
  return checked(vectorcall(function.ptr(), &argument, 1));
}

bool is_input_or_output(PyObject* node) {
  const py::object op = attribute(node, names().op);
  const auto is = [&](PyObject* name) {
    return PyUnicode_CHECK_INTERNED(op.ptr()) ? op.ptr() == name
                                              : PyUnicode_Compare(op.ptr(), name) == 0;
  };
  return PyUnicode_Check(op.ptr()) && (is(names().placeholder) || is(names().output));
}

void set_recording(PyObject* tracer, PyObject* value) {
  is_true(PyObject_SetAttr(tracer, names().record_stack_traces, value));
}

// Of `traces.Trace`.
enum Field { kGraph, kHooksLabel, kReplacesTorch, kMixinsLabel, kTracer, kKey };

// Borrowed. Indexing a named tuple in the usual way would cost a fifth of labelling a node.
PyObject* field_of(py::handle trace, Field field) {
  if (!PyTuple_Check(trace.ptr()) || PyTuple_GET_SIZE(trace.ptr()) <= field) {
    throw py::type_error("expected a trace");
  }
  return PyTuple_GET_ITEM(trace.ptr(), field);
}

// Null if it has died.
py::object weak_field_of(py::handle trace, Field field) {
  PyObject* reference = field_of(trace, field);
  if (!PyWeakref_Check(reference)) throw py::type_error("expected a weak reference");
  return py::reinterpret_steal<py::object>(compat::referent_of(reference));
}

// The table's own key for the last tracer. With a new int, a lookup costs three times as much.
PyObject* g_last_key = nullptr;
const PyObject* g_last_tracer = nullptr;

py::object trace_of(PyObject* tracer, py::handle traces, py::handle start_trace) {
  const py::object key =
      tracer == g_last_tracer ? borrowed(g_last_key) : checked(PyLong_FromVoidPtr(tracer));
  py::object trace = py::reinterpret_steal<py::object>(compat::dict_item(traces.ptr(), key.ptr()));
  if (!trace || !weak_field_of(trace, kGraph).is(attribute(tracer, names().graph))) {
    return call(start_trace, tracer);
  }
  if (PyObject* own_key = field_of(trace, kKey); own_key != g_last_key) {
    Py_XSETREF(g_last_key, Py_NewRef(own_key));
    g_last_tracer = tracer;
  }
  return trace;
}

// The state of one node is its label function, or the whole trace if we switched torch's capture
// off. This switches that on again, and gives the function.
PyObject* restore_recording(PyObject* state) {
  if (!PyTuple_Check(state)) return state;
  if (const py::object tracer = weak_field_of(state, kTracer)) set_recording(tracer.ptr(), Py_True);
  return field_of(state, kHooksLabel);
}

// The `create_node` that comes after the mixin's, if it is a plain method. Null otherwise.
py::object next_plain_method(py::handle mixin, PyObject* tracer) {
  const py::object order = borrowed(Py_TYPE(tracer)->tp_mro);
  bool is_past = false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(order.ptr()); ++i) {
    auto* const base = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(order.ptr(), i));
    PyObject* found =
        is_past && base->tp_dict ? compat::dict_item(base->tp_dict, names().create_node) : nullptr;
    if (auto method = py::reinterpret_steal<py::object>(found)) {
      const bool is_plain = PyType_HasFeature(Py_TYPE(found), Py_TPFLAGS_METHOD_DESCRIPTOR);
      return is_plain ? method : py::object();
    }
    is_past |= mixin.ptr() == reinterpret_cast<PyObject*>(base);
  }
  return {};
}

// `super(mixin, tracer).create_node(*args)`, where `args` start with the tracer.
PyObject* create_in_next_base(py::handle mixin, PyObject* const* args, Py_ssize_t count,
                              PyObject* keywords) {
  // Making a `super` and a bound method would be a seventh of all that the mixin costs.
  if (const py::object method = next_plain_method(mixin, args[0])) {
    return vectorcall(method.ptr(), args, count, keywords);
  }
  PyObject* const pair[] = {mixin.ptr(), args[0]};
  auto* const super = reinterpret_cast<PyObject*>(&PySuper_Type);
  const auto bases =
      py::reinterpret_steal<py::object>(PyObject_Vectorcall(super, pair, 2, nullptr));
  const auto create = py::reinterpret_steal<py::object>(
      bases ? PyObject_GetAttr(bases.ptr(), names().create_node) : nullptr);
  return create ? PyObject_Vectorcall(create.ptr(), args + 1, count - 1, keywords) : nullptr;
}

}  // namespace

py::object make_label_function(const Selector& selector, bool captures, py::object label_slowly) {
  return raw_function<1>([=](PyObject* const* args) -> py::object {
    PyObject* node = args[0];
    if (is_input_or_output(node)) return py::none();
    const py::object meta = attribute(node, names().meta);
    Entries frames;
    const bool is_direct = selector.gather_direct(frames);
    if (!captures && is_direct) return py::none();
    if (is_direct && !frames.view().empty() && PyDict_Check(meta.ptr())) {
      const py::object text = node_text(frames, /*stripped=*/true);
      PyObject* present = PyDict_SetDefault(meta.ptr(), names().stack_trace, text.ptr());
      if (!present) throw py::error_already_set();
      if (present == text.ptr()) return py::none();
    }
    return call(label_slowly, node);
  });
}

py::tuple make_node_callbacks(py::type mixin, py::dict traces, py::object start_trace) {
  const auto before = [=](PyObject* const* args) -> py::object {
    PyObject* tracer = args[0];
    if (PyObject_TypeCheck(tracer, reinterpret_cast<PyTypeObject*>(mixin.ptr()))) return py::none();
    const py::object trace = trace_of(tracer, traces, start_trace);
    if (trace.is_none()) return trace;
    PyObject* label = field_of(trace, kHooksLabel);
    if (label == Py_None) return py::none();
    const bool silences = field_of(trace, kReplacesTorch) == Py_True &&
                          is_true(attribute(tracer, names().record_stack_traces));
    if (!silences) return borrowed(label);
    set_recording(tracer, Py_False);
    return trace;
  };
  const auto after = [](PyObject* const* args) -> py::object {
    call(restore_recording(args[1]), args[0]);
    return py::none();
  };
  const auto failed = [](PyObject* const* args) -> py::object {
    restore_recording(args[1]);
    return py::none();
  };
  return py::make_tuple(raw_function<1>(before), raw_function<2>(after), raw_function<2>(failed));
}

py::object make_mixins_create_node(py::type mixin, py::dict traces, py::object start_trace) {
  const auto create_node = [=](PyObject* const* args, Py_ssize_t count, PyObject* keywords) {
    if (count < 1) throw py::type_error("create_node() needs a tracer");
    PyObject* tracer = args[0];
    const py::object trace = trace_of(tracer, traces, start_trace);
    PyObject* label = field_of(trace, kMixinsLabel);
    const bool silences = is_true(attribute(tracer, names().record_stack_traces));
    if (silences) set_recording(tracer, Py_False);  // Or torch would capture too, and first.
    py::object node;
    try {
      node = checked(run_python([&] { return create_in_next_base(mixin, args, count, keywords); }));
    } catch (const py::error_already_set&) {
      if (silences) set_recording(tracer, Py_True);
      throw;
    }
    if (silences) set_recording(tracer, Py_True);
    if (label != Py_None) call(label, node.ptr());
    return node;
  };
  return variadic_function(create_node, "create_node",
                           "create_node(tracer, /, *args, **kwargs)\n--\n\n"
                           "Make a node as the next base does, and give it the user's frames.");
}

}  // namespace fastframes
