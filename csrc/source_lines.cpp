#include "source_lines.h"

namespace fastframes {
namespace {

std::pair<Py_ssize_t, Py_ssize_t> stripped_range(PyObject* text) {
  const int kind = PyUnicode_KIND(text);
  const void* data = PyUnicode_DATA(text);
  Py_ssize_t start = 0, end = PyUnicode_GET_LENGTH(text);
  while (start < end && Py_UNICODE_ISSPACE(PyUnicode_READ(kind, data, start))) ++start;
  while (start < end && Py_UNICODE_ISSPACE(PyUnicode_READ(kind, data, end - 1))) --end;
  return {start, end};
}

}  // namespace

SourceLines::SourceLines(const py::list& lines) {
  ends_.reserve(lines.size());
  for (py::handle line : lines) {
    if (PyUnicode_Check(line.ptr()) && PyUnicode_IS_ASCII(line.ptr())) {
      const auto [start, end] = stripped_range(line.ptr());
      text_.append(static_cast<const char*>(PyUnicode_DATA(line.ptr())) + start, end - start);
    } else if (PyUnicode_Check(line.ptr())) {
      append_utf8(text_, stripped(line.ptr()).ptr());
    }
    if (text_.size() > UINT32_MAX) break;
    ends_.push_back(static_cast<uint32_t>(text_.size()));
  }
  text_.shrink_to_fit();
}

std::string_view SourceLines::line(int number) const {
  if (number < 1 || static_cast<size_t>(number) > ends_.size()) return {};
  const uint32_t start = number == 1 ? 0 : ends_[number - 2];
  return {text_.data() + start, ends_[number - 1] - start};
}

py::object stripped(PyObject* text) {
  const auto [start, end] = stripped_range(text);
  return checked(PyUnicode_Substring(text, start, end));
}

void append_utf8(std::string& bytes, PyObject* text) {
  if (PyUnicode_IS_ASCII(text)) {
    bytes.append(static_cast<const char*>(PyUnicode_DATA(text)), PyUnicode_GET_LENGTH(text));
  } else {
    const py::object utf8 = checked(PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass"));
    bytes.append(PyBytes_AS_STRING(utf8.ptr()), PyBytes_GET_SIZE(utf8.ptr()));
  }
}

py::object from_utf8(std::string_view bytes) {
  const auto size = static_cast<Py_ssize_t>(bytes.size());
  return checked(PyUnicode_DecodeUTF8(bytes.data(), size, "surrogatepass"));
}

}  // namespace fastframes
