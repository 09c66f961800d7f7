// Frames and stacks as text.
#pragma once

#include <vector>

#include "frame.h"
#include "stack.h"

namespace fastframes {

// Stands where a node's frame has no source: torch quotes whatever follows a `File` line.
inline constexpr char kNoSource[] = "<source unavailable>";

// `read_lines(filename, qualname, first_line)` returns a file's lines.
// `show_filename(filename)` returns a name in angle brackets as tracebacks show it.
void set_source_readers(py::object read_lines, py::object show_filename);

py::object stripped(PyObject* text);

// Serves one call, in which each file is read at most once. Its methods may run Python code.
class Formatter {
 public:
  // Both are borrowed from the frame, which keeps them.
  PyObject* line(Frame* frame);
  PyObject* text(Frame* frame);

  py::object format(Stack* stack);

 private:
  py::object lines_for(Frame* frame, int first_line);

  std::vector<std::pair<py::object, py::object>> files_;
};

// The string for `node.meta["stack_trace"]`, built once for each stack. FX strips it, and Dynamo
// leaves the first indent and the last newline.
py::object node_text(Stack* stack, bool stripped);
// The stack behind that very string object, columns and all, or None.
py::object stack_for_node_text(py::handle text);

}  // namespace fastframes
