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

  // Stripped, and as UTF-8. Empty if there is no such line.
  std::string_view line(int number) const;

 private:
  std::string text_;
  std::vector<uint32_t> ends_;
};

py::object stripped(PyObject* text);

// Both let lone surrogates through, which undecodable paths contain.
void append_utf8(std::string& bytes, PyObject* text);
py::object from_utf8(std::string_view bytes);

}  // namespace fastframes
