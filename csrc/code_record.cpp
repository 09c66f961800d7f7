#include "code_record.h"

namespace fastframes {
namespace {

Py_ssize_t g_extra_index = -1;
PyTypeObject* g_record_type = nullptr;
PyObject* g_find_owner = nullptr;

void record_dealloc(PyObject* self) {
  reinterpret_cast<CodeRecord*>(self)->~CodeRecord();
  free_instance(self);
}

CodeRecord* attach_record(PyCodeObject* code) {
  CodeRecord contents{{},
                      exact_str(code->co_filename),
                      exact_str(code->co_name),
                      exact_str(compat::qualname_of(code)),
                      {},
                      std::make_shared<Source>(Source{code->co_firstlineno, {}}),
                      LineTable(code),
                      0,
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
  const int offset = entry.offset();
  if (!record->first_frame) record->first_offset = offset;
  py::object& frame =
      offset == record->first_offset ? record->first_frame : record->other_frames[offset];
  if (!frame) {
    const Position position = compat::kTestedPython ? record->line_table.find(offset)
                                                    : ask_python_for(entry.code(), offset);
    frame = new_frame(record->filename.ptr(), record->name.ptr(), record->qualname.ptr(), position,
                      record->source);
    as_frame(frame)->owner = Py_XNewRef(record->owner.ptr());
  }
  return as_frame(frame);
}

void set_owner_finder(py::object find) { Py_XSETREF(g_find_owner, find.release().ptr()); }

PyObject* owner_of(Entry entry) {
  if (entry.resolved()) return as_frame(entry.object)->owner;
  CodeRecord* record = record_of(entry);
  if (record->owner || !entry.holds_code() || !g_find_owner) return record->owner.ptr();

  const py::object found =
      checked(run_python([&] { return PyObject_CallOneArg(g_find_owner, entry.object); }));
  if (!found.is_none() && !record->owner) {  // Another thread may have got there first.
    record->owner = exact_str(found.ptr());
    const auto tell = [&](py::handle frame) {
      if (frame) as_frame(frame)->owner = Py_NewRef(record->owner.ptr());
    };
    tell(record->first_frame);
    for (const auto& [offset, frame] : record->other_frames) tell(frame);
  }
  return record->owner.ptr();
}

}  // namespace fastframes
