#include "frame.h"

#include <climits>

#include "text.h"

namespace fastframes {

PyTypeObject* frame_type = nullptr;

namespace {

int position_argument(PyObject* value, const char* name) {
  if (value == Py_None) return Position::kUnknown;
  if (!PyLong_Check(value)) {
    fail(PyExc_TypeError, "%s must be an int or None, not %s", name, Py_TYPE(value)->tp_name);
  }
  int overflow = 0;
  const long number = PyLong_AsLongAndOverflow(value, &overflow);
  if (overflow || number < 0 || number > INT_MAX) {
    fail(PyExc_ValueError, "%s must lie between 0 and %d", name, INT_MAX);
  }
  return static_cast<int>(number);
}

void check_optional_str(PyObject* value, const char* name) {
  if (value != Py_None && !PyUnicode_Check(value)) {
    fail(PyExc_TypeError, "%s must be a str or None, not %s", name, Py_TYPE(value)->tp_name);
  }
}

PyObject* frame_new(PyTypeObject*, PyObject* args, PyObject* kwargs) {
  return entry_point([&] {
    static const char* names[] = {"filename", "lineno",    "name", "qualname", "end_lineno",
                                  "colno",    "end_colno", "line", nullptr};
    PyObject *filename, *lineno, *name;
    PyObject *qualname = Py_None, *end_lineno = Py_None, *colno = Py_None, *end_colno = Py_None,
             *line = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "UOU|OOOOO:Frame", const_cast<char**>(names),
                                     &filename, &lineno, &name, &qualname, &end_lineno, &colno,
                                     &end_colno, &line)) {
      throw py::error_already_set();
    }
    check_optional_str(qualname, "qualname");
    check_optional_str(line, "line");
    const Position position{
        position_argument(lineno, "lineno"), position_argument(end_lineno, "end_lineno"),
        position_argument(colno, "colno"), position_argument(end_colno, "end_colno")};
    py::object frame = new_frame(filename, name, qualname == Py_None ? name : qualname, position,
                                 line == Py_None ? std::make_shared<Source>() : nullptr);
    if (line != Py_None) as_frame(frame)->line = stripped(line).release().ptr();
    return frame;
  });
}

void frame_dealloc(PyObject* self) {
  Frame* frame = as_frame(self);
  Py_XDECREF(frame->filename);
  Py_XDECREF(frame->name);
  Py_XDECREF(frame->qualname);
  Py_XDECREF(frame->owner);
  Py_XDECREF(frame->line);
  Py_XDECREF(frame->text);
  frame->source.~shared_ptr();
  free_instance(self);
}

PyObject* frame_compare(PyObject* self, PyObject* other, int op) {
  if (!Py_IS_TYPE(other, frame_type) || (op != Py_EQ && op != Py_NE)) Py_RETURN_NOTIMPLEMENTED;
  return equality_result(place_of(as_frame(self)) == place_of(as_frame(other)), op).release().ptr();
}

Py_hash_t frame_hash(PyObject* self) { return hash_place(as_frame(self)); }

template <int Position::* field>
PyObject* get_position(PyObject* self, void*) {
  const int value = as_frame(self)->position.*field;
  return value < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(value);
}

template <PyObject* Frame::* field>
PyObject* get_str(PyObject* self, void*) {
  return Py_NewRef(as_frame(self)->*field);
}

PyObject* get_line(PyObject* self, void*) {
  return entry_point([&] { return borrowed(Formatter().line(as_frame(self))); });
}

PyGetSetDef frame_attributes[] = {
    {"filename", get_str<&Frame::filename>, nullptr, "The file, as its code names it.", nullptr},
    {"name", get_str<&Frame::name>, nullptr, "The function's name.", nullptr},
    {"qualname", get_str<&Frame::qualname>, nullptr, "The dotted name, or else `name`.", nullptr},
    {"lineno", get_position<&Position::line>, nullptr, "The line, or None.", nullptr},
    {"end_lineno", get_position<&Position::end_line>, nullptr,
     "The expression's last line, or None.", nullptr},
    {"colno", get_position<&Position::column>, nullptr,
     "Where the expression starts, in UTF-8 bytes, or None.", nullptr},
    {"end_colno", get_position<&Position::end_column>, nullptr,
     "Where the expression ends, in UTF-8 bytes, or None.", nullptr},
    {"line", get_line, nullptr, "The stripped source line; empty if there is none.", nullptr},
    {},
};

const char kFrameDoc[] =
    "Frame(filename, lineno, name, qualname=None, end_lineno=None, colno=None, end_colno=None, "
    "line=None)\n--\n\n"
    "One place in the source. Frames are equal if their file, line and function name are.\n\n"
    "Without `line`, the text is read from the file when it is first needed.";

}  // namespace

py::object new_frame(PyObject* filename, PyObject* name, PyObject* qualname, Position position,
                     std::shared_ptr<Source> source) {
  py::object object = checked(PyType_GenericAlloc(frame_type, 0));
  Frame* frame = as_frame(object);
  new (&frame->source) std::shared_ptr<Source>(std::move(source));
  frame->position = position;
  frame->filename = exact_str(filename).release().ptr();
  frame->name = exact_str(name).release().ptr();
  frame->qualname = exact_str(qualname).release().ptr();
  return object;
}

Py_hash_t hash_place(const Frame* frame) {
  Py_uhash_t hash = PyObject_Hash(frame->filename);
  hash = hash * 1000003 ^ PyObject_Hash(frame->name);
  hash = hash * 1000003 ^ frame->position.line;
  return static_cast<Py_hash_t>(hash >> 1);  // Never -1, which means an error.
}

py::object init_frame_type() {
  PyType_Slot slots[] = {
      slot(Py_tp_new, frame_new),
      slot(Py_tp_dealloc, frame_dealloc),
      slot(Py_tp_richcompare, frame_compare),
      slot(Py_tp_hash, frame_hash),
      {Py_tp_getset, frame_attributes},
      {Py_tp_doc, const_cast<char*>(kFrameDoc)},
      {},
  };
  frame_type = make_type({"fastframes.Frame", sizeof(Frame), 0, Py_TPFLAGS_DEFAULT, slots});
  return borrowed(frame_type);
}

}  // namespace fastframes
