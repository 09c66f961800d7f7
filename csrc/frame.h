// fastframes.Frame: a place in the source, as plain data.
#pragma once

#include <memory>

#include "line_table.h"
#include "source_lines.h"
#include "support.h"

namespace fastframes {

// Shared by the frames of one code object, so that its file is checked for edits once.
struct Source {
  int first_line = 0;
  std::shared_ptr<const SourceLines> lines;  // Null until a frame needs them.
};

struct Frame {
  PyObject ob_base;
  PyObject* filename;
  PyObject* name;
  PyObject* qualname;
  PyObject* owner;  // As in its CodeRecord. Null for a frame that came from no code.
  Position position;
  PyObject* line;                  // Null until read.
  PyObject* text;                  // Null until formatted.
  std::shared_ptr<Source> source;  // Null once the line is read.
};

extern PyTypeObject* frame_type;
py::object init_frame_type();

py::object new_frame(PyObject* filename, PyObject* name, PyObject* qualname, Position position,
                     std::shared_ptr<Source> source);

// A str subclass could run Python code, or hold a model.
inline py::object exact_str(PyObject* text) { return checked(PyUnicode_FromObject(text)); }

// What the text of a traceback shows. A Frame's equality and hash go by it.
struct Place {
  PyObject* filename;
  PyObject* name;
  int line;

  bool operator==(const Place& other) const {
    const auto same = [](PyObject* a, PyObject* b) {
      return a == b || PyUnicode_Compare(a, b) == 0;
    };
    return line == other.line && same(name, other.name) && same(filename, other.filename);
  }
};

inline Place place_of(const Frame* frame) {
  return {frame->filename, frame->name, frame->position.line};
}
Py_hash_t hash_place(const Frame* frame);

inline Frame* as_frame(py::handle object) { return reinterpret_cast<Frame*>(object.ptr()); }

}  // namespace fastframes
