// From an instruction offset to its place in the source.
#pragma once

#include <vector>

#include "compat.h"

namespace fastframes {

struct Position {
  static constexpr int kUnknown = -1;

  int line = kUnknown;
  int end_line = kUnknown;
  int column = kUnknown;
  int end_column = kUnknown;
};

// CPython scans a code object's table from its start on every lookup, which is quadratic over a
// long generated function. This reader leaves bookmarks, and resumes from the nearest.
class LineTable {
 public:
  // Always pass the same code object.
  Position find(PyCodeObject* code, int offset);

  struct Bookmark {
    Py_ssize_t byte;
    int64_t offset;
    int64_t line;
  };

 private:
  std::vector<Bookmark> bookmarks_;
};

}  // namespace fastframes
