// A file's source, in about a fifth of the memory that a list of its lines takes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support.h"

namespace fastframes {

class SourceLines {
 public:
  explicit SourceLines(const py::list& lines);
  explicit SourceLines(const py::str& source);

  // Stripped, and as UTF-8. Empty if there is no such line.
  std::string_view line(int number) const;

 private:
  void add_line(PyObject* text, Py_ssize_t start, Py_ssize_t end);

  std::string text_;
  std::vector<uint32_t> ends_;
};

py::object stripped(PyObject* text);

// These two let lone surrogates through, which undecodable paths contain.
py::object from_utf8(std::string_view bytes);

// The bytes are the text's own, or else belong to what this puts into `owner`.
inline std::string_view utf8_of(PyObject* text, py::object& owner) {
  if (PyUnicode_IS_ASCII(text)) [[likely]] {
    return {static_cast<const char*>(PyUnicode_DATA(text)),
            static_cast<size_t>(PyUnicode_GET_LENGTH(text))};
  }
  owner = checked(PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass"));
  return {PyBytes_AS_STRING(owner.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(owner.ptr()))};
}

}  // namespace fastframes
