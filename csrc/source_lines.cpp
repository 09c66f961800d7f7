#include "source_lines.h"

#include <tuple>

namespace fastframes {
namespace {

std::pair<Py_ssize_t, Py_ssize_t> stripped_range(PyObject* text, Py_ssize_t start, Py_ssize_t end) {
  const int kind = PyUnicode_KIND(text);
  const void* data = PyUnicode_DATA(text);
  while (start < end && Py_UNICODE_ISSPACE(PyUnicode_READ(kind, data, start))) ++start;
  while (start < end && Py_UNICODE_ISSPACE(PyUnicode_READ(kind, data, end - 1))) --end;
  return {start, end};
}

}  // namespace

SourceLines::SourceLines(const py::list& lines) {
  ends_.reserve(lines.size());
  for (py::handle line : lines) {
    PyObject* text = PyUnicode_Check(line.ptr()) ? line.ptr() : nullptr;
    add_line(text, 0, text ? PyUnicode_GET_LENGTH(text) : 0);
  }
  text_.shrink_to_fit();
}

SourceLines::SourceLines(const py::str& source) {
  const Py_ssize_t size = PyUnicode_GET_LENGTH(source.ptr());
  text_.reserve(size);
  for (Py_ssize_t start = 0, end; start < size; start = end + 1) {
    end = PyUnicode_FindChar(source.ptr(), '\n', start, size, 1);
    add_line(source.ptr(), start, end = end < 0 ? size : end);
  }
  text_.shrink_to_fit();
  ends_.shrink_to_fit();
}

void SourceLines::add_line(PyObject* text, Py_ssize_t start, Py_ssize_t end) {
  if (start < end) {
    std::tie(start, end) = stripped_range(text, start, end);
    if (PyUnicode_IS_ASCII(text)) {
      text_.append(static_cast<const char*>(PyUnicode_DATA(text)) + start, end - start);
    } else {
      py::object part = checked(PyUnicode_Substring(text, start, end));
      text_ += utf8_of(part.ptr(), part);
    }
  }
  if (text_.size() <= UINT32_MAX) ends_.push_back(static_cast<uint32_t>(text_.size()));
}

std::string_view SourceLines::line(int number) const {
  if (number < 1 || static_cast<size_t>(number) > ends_.size()) return {};
  const uint32_t start = number == 1 ? 0 : ends_[number - 2];
  return {text_.data() + start, ends_[number - 1] - start};
}

py::object stripped(PyObject* text) {
  const auto [start, end] = stripped_range(text, 0, PyUnicode_GET_LENGTH(text));
  return checked(PyUnicode_Substring(text, start, end));
}

py::object from_utf8(std::string_view bytes) {
  const auto size = static_cast<Py_ssize_t>(bytes.size());
  return checked(PyUnicode_DecodeUTF8(bytes.data(), size, "surrogatepass"));
}

}  // namespace fastframes
