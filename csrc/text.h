// Frames and stacks as text.
#pragma once

#include <vector>

#include "frame.h"
#include "stack.h"

namespace fastframes {

// Stands where a node's frame has no source: torch quotes whatever follows a `File` line.
inline constexpr char kNoSource[] = "<source unavailable>";

// `read_source(filename, qualname, first_line)` returns a file's SourceLines.
// `show_filename(filename)` returns a name in angle brackets as tracebacks show it.
void set_source_readers(py::object read_source, py::object show_filename);

// Serves one call, in which each file is read at most once. Its methods may run Python code.
class Formatter {
 public:
  // Both are borrowed from the frame, which keeps them.
  PyObject* line(Frame* frame);
  PyObject* text(Frame* frame);

  py::object format(Stack* stack);
  // One string, for entries that hold no code. It makes no Frames, which would stay with the code.
  py::object for_node(std::span<const Entry> entries, bool stripped);

 private:
  const SourceLines& lines_of(Source& source, PyObject* filename, PyObject* qualname);
  const SourceLines& read_lines(Source& source, PyObject* filename, PyObject* qualname);

  std::vector<std::pair<py::object, std::shared_ptr<const SourceLines>>> files_;
};

}  // namespace fastframes
