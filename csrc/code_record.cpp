#include "code_record.h"

#include <unordered_map>

namespace fastframes {
namespace {

class CodeRecord {
 public:
  explicit CodeRecord(PyCodeObject* code)
      : source_(std::make_shared<Source>(Source{code->co_firstlineno, {}})) {}

  Frame* frame_at(PyCodeObject* code, int offset) {
    if (!first_frame_) first_offset_ = offset;
    py::object& frame = offset == first_offset_ ? first_frame_ : other_frames_[offset];
    if (!frame) {
      frame = new_frame(code->co_filename, code->co_name, compat::qualname_of(code),
                        line_table_.find(code, offset), source_);
    }
    return as_frame(frame);
  }

 private:
  // Most functions are only ever seen at one call, which then needs no map.
  int first_offset_ = 0;
  py::object first_frame_;
  std::unordered_map<int, py::object> other_frames_;
  std::shared_ptr<Source> source_;
  LineTable line_table_;
};

Py_ssize_t g_extra_index = -1;

}  // namespace

void init_code_records() {
  g_extra_index =
      compat::request_code_extra([](void* record) { delete static_cast<CodeRecord*>(record); });
  if (g_extra_index < 0) throw py::import_error("fastframes found no free co_extra slot");
}

Frame* frame_at(PyCodeObject* code, int offset) {
  PyObject* object = reinterpret_cast<PyObject*>(code);
  void* record = nullptr;
  if (compat::get_code_extra(object, g_extra_index, &record) < 0) throw py::error_already_set();
  if (!record) {
    auto created = std::make_unique<CodeRecord>(code);
    if (compat::set_code_extra(object, g_extra_index, created.get()) < 0) throw std::bad_alloc();
    record = created.release();
  }
  return static_cast<CodeRecord*>(record)->frame_at(code, offset);
}

}  // namespace fastframes
