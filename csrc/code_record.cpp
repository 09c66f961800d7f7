#include "code_record.h"

namespace fastframes {
namespace {

Py_ssize_t g_extra_index = -1;
PyTypeObject* g_record_type = nullptr;

void record_dealloc(PyObject* self) {
  reinterpret_cast<CodeRecord*>(self)->~CodeRecord();
  free_instance(self);
}

CodeRecord* attach_record(PyCodeObject* code) {
  CodeRecord contents{{},
                      exact_str(code->co_filename),
                      exact_str(code->co_name),
                      exact_str(compat::qualname_of(code)),
                      std::make_shared<Source>(Source{code->co_firstlineno, {}}),
                      LineTable(code),
                      0,
                      {},
                      {}};
  void* memory = PyObject_Malloc(sizeof(CodeRecord));
  if (!memory) throw std::bad_alloc();
  auto* record = new (memory) CodeRecord(std::move(contents));
  py::object owned = checked(PyObject_Init(&record->ob_base, g_record_type));
  if (compat::set_code_extra(reinterpret_cast<PyObject*>(code), g_extra_index, record) < 0) {
    throw std::bad_alloc();
  }
  owned.release();
  return record;
}

}  // namespace

void init_code_records() {
  PyType_Slot slots[] = {slot(Py_tp_dealloc, record_dealloc), {}};
  g_record_type = make_type({"fastframes._core.CodeRecord", sizeof(CodeRecord), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots});
  g_extra_index =
      compat::request_code_extra([](void* record) { Py_XDECREF(static_cast<PyObject*>(record)); });
  if (g_extra_index < 0) throw py::import_error("fastframes found no free co_extra slot");
}

CodeRecord* record_of(PyCodeObject* code) {
  void* record = nullptr;
  if (compat::get_code_extra(reinterpret_cast<PyObject*>(code), g_extra_index, &record) < 0) {
    throw py::error_already_set();
  }
  return record ? static_cast<CodeRecord*>(record) : attach_record(code);
}

Frame* frame_of_instruction(Entry entry) {
  CodeRecord* record = record_of(entry);
  const int offset = static_cast<int>(entry.offset);
  if (!record->first_frame) record->first_offset = offset;
  py::object& frame =
      offset == record->first_offset ? record->first_frame : record->other_frames[offset];
  if (!frame) {
    const Position position = compat::kTestedPython ? record->line_table.find(offset)
                                                    : ask_python_for(entry.code(), offset);
    frame = new_frame(record->filename.ptr(), record->name.ptr(), record->qualname.ptr(), position,
                      record->source);
  }
  return as_frame(frame);
}

}  // namespace fastframes
