// fastframes.Frame: a place in the source, as plain data.
#pragma once

#include <memory>

#include "line_table.h"
#include "support.h"

namespace fastframes {

// Shared by the frames of one code object, so that its file is checked for edits once.
struct Source {
  int first_line = 0;
  py::object lines;  // A list; null until a frame needs it.
};

struct Frame {
  PyObject ob_base;
  PyObject* filename;
  PyObject* name;
  PyObject* qualname;
  Position position;
  PyObject* line;                  // Null until read.
  PyObject* text;                  // Null until formatted.
  std::shared_ptr<Source> source;  // Null once the line is read.
};

extern PyTypeObject* frame_type;
py::object init_frame_type();

py::object new_frame(PyObject* filename, PyObject* name, PyObject* qualname, Position position,
                     std::shared_ptr<Source> source);

// Equality and hash go by file, line and function: what the text of a traceback shows.
bool same_place(const Frame* a, const Frame* b);
Py_hash_t hash_place(const Frame* frame);

inline Frame* as_frame(py::handle object) { return reinterpret_cast<Frame*>(object.ptr()); }

}  // namespace fastframes
