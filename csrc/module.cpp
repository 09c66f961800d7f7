// The names of fastframes._core. Its types are in python/fastframes/_core.pyi.
#include "allocations.h"
#include "code_record.h"
#include "collector.h"
#include "exits.h"
#include "labelling.h"
#include "native_calls.h"
#include "node_texts.h"
#include "scopes.h"
#include "selector.h"
#include "text.h"
#include "thread_view.h"
#include "timeline.h"
#include "walkers.h"
#include "wrapper.h"

namespace fastframes {
namespace {

const char* walker_name() {
  return current_walker() == Walker::kInterpreter ? "interpreter" : "public";
}

void use_walker(const std::string& name) {
  if (name == "public") return set_walker(Walker::kPublic);
  if (name != "interpreter") {
    throw py::value_error("unknown walker '" + name + "': choose 'interpreter' or 'public'");
  }
  if (!compat::kTestedPython) {
    throw py::value_error("this build has only the public walker: its Python is not a tested one");
  }
  set_walker(Walker::kInterpreter);
}

py::object frame_at_offset(py::handle code, int offset) {
  if (!PyCode_Check(code.ptr())) throw py::type_error("expected a code object");
  return borrowed(frame_of(Entry::at(code.ptr(), offset)));
}

// For each frame of a stack, its code, or None if it holds none.
py::list code_in(py::handle stack) {
  py::list found;
  for (Entry entry : checked_stack(stack)->entries()) {
    found.insert(0, py::handle(entry.holds_code() ? entry.object : Py_None));
  }
  return found;
}

py::object node_text_of(py::handle stack, bool stripped) {
  Entries entries;
  drop_code(checked_stack(stack)->entries(), entries);
  return node_text(entries, stripped);
}

void define(py::module_& module) {
  init_code_records();
  module.attr("Frame") = init_frame_type();
  module.attr("Stack") = init_stack_type();
  module.attr("Wrapper") = init_wrapper_type();
  module.attr("ForCaller") = init_for_caller_type();
  module.attr("extract") = make_extract(py::str("fastframes"));
  module.attr("NO_SOURCE") = kNoSource;
  module.attr("HIDDEN") = static_cast<long>(kHidden);
  module.attr("USER") = static_cast<long>(kUser);
  module.attr("INDIRECT") = static_cast<long>(kIndirect);
  module.attr("INSTALLED") = static_cast<long>(kInstalled);
  module.attr("BY_OWNER") = static_cast<long>(kByOwner);
  module.attr("HAS_INTERPRETER_WALKER") = compat::kTestedPython;
  define_scopes(module);
  define_collector_clock(module);
  define_allocation_log(module);
  define_exits(module);
  define_native_calls(module);
  define_thread_view(module);
  define_timeline(module);

  const py::call_guard<compat::Lock> locked;
  module.def("walker", walker_name);
  module.def("use_walker", use_walker);
  module.def("variables_of", [](py::handle frame) { return checked(variables_of(frame.ptr())); });
  module.def("set_source_readers", set_source_readers, locked);
  module.def("set_owner_finder", set_owner_finder, locked);
  module.def("redirect", redirect, locked);
  module.def("only_if", only_if);
  module.def("code_in", code_in, locked);
  module.def("frame_at", frame_at_offset, locked);
  module.def("node_text", node_text_of, py::arg("stack"), py::arg("stripped") = true, locked);
  module.def("node_callbacks", make_node_callbacks);
  module.def("mixins_create_node", make_mixins_create_node);
  module.def("stack_for_node_text", stack_for_node_text, locked);

  py::class_<Selector>(module, "Selector")
      .def(py::init<py::dict, py::tuple, py::tuple>())
      .def("select", &Selector::select)
      .def("frames", &Selector::frames)
      .def("capture_function", &Selector::capture_function)
      .def("holder_function", &Selector::holder_function)
      .def("label_function", make_label_function);
  py::class_<SourceLines, std::shared_ptr<SourceLines>>(module, "SourceLines")
      .def(py::init<const py::str&>())
      .def(py::init<const py::list&>());
}

}  // namespace
}  // namespace fastframes

PYBIND11_MODULE(_core, module, pybind11::mod_gil_not_used()) { fastframes::define(module); }
