// From an instruction offset to its place in the source.
#pragma once

#include <vector>

#include "support.h"

namespace fastframes {

struct Position {
  static constexpr int kUnknown = -1;

  int line = kUnknown;
  int end_line = kUnknown;
  int column = kUnknown;
  int end_column = kUnknown;
};

// For the versions whose tables we do not read.
Position ask_python_for(PyCodeObject* code, int offset);

// CPython scans a code object's table from its start on every lookup, which is quadratic over a
// long generated function. This reader leaves bookmarks, and resumes from the nearest.
class LineTable {
 public:
  // It holds the code's table, and not the code.
  explicit LineTable(PyCodeObject* code);

  Position find(int offset);

  struct Bookmark {
    Py_ssize_t byte;
    int64_t offset;
    int64_t line;
  };

 private:
  Bookmark start_for(int offset) const;

  py::object table_;
  int first_line_;
  std::vector<Bookmark> bookmarks_;
  Bookmark last_found_;  // A trace asks for one line after another.
};

}  // namespace fastframes
