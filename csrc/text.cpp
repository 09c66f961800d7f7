#include "text.h"

#include <charconv>
#include <string>
#include <unordered_map>

#include "code_record.h"

namespace fastframes {
namespace {

constexpr Py_ssize_t kShownRepeats = 3;
constexpr size_t kRememberedFiles = 64;

// Never released: formatting must still work while the interpreter shuts down.
py::handle g_read_lines;
py::handle g_show_filename;

bool is_pseudo_file(PyObject* filename) {
  return PyUnicode_GET_LENGTH(filename) > 0 && PyUnicode_READ_CHAR(filename, 0) == '<';
}

// Joins pieces as UTF-8. Lone surrogates, which undecodable paths contain, pass through.
class TextBuilder {
 public:
  TextBuilder() { bytes_.reserve(256); }

  TextBuilder& operator<<(std::string_view text) {
    bytes_ += text;
    return *this;
  }

  TextBuilder& operator<<(PyObject* text) {
    if (PyUnicode_IS_ASCII(text)) {
      bytes_.append(static_cast<const char*>(PyUnicode_DATA(text)), PyUnicode_GET_LENGTH(text));
    } else {
      const py::object utf8 = checked(PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass"));
      bytes_.append(PyBytes_AS_STRING(utf8.ptr()), PyBytes_GET_SIZE(utf8.ptr()));
    }
    return *this;
  }

  TextBuilder& operator<<(Py_ssize_t number) {
    char digits[24];
    bytes_.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
    return *this;
  }

  py::object build(bool strip = false) const {
    std::string_view text = bytes_;
    if (strip && !text.empty()) text = text.substr(2, text.size() - 3);  // Indent and newline.
    return checked(
        PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogatepass"));
  }

 private:
  std::string bytes_;
};

// Another thread may have filled the slot while Python code ran.
PyObject* set_once(PyObject*& slot, py::object value) {
  if (!slot) slot = value.release().ptr();
  return slot;
}

// Calls `show(frame)` and `fold(count)` outermost first, folding recursion as tracebacks do.
template <typename Show, typename Fold>
void visit_rows(Stack* stack, Show show, Fold fold) {
  const Frame* previous = nullptr;
  Py_ssize_t run = 0;
  for (size_t i = stack->entries().size(); i-- > 0;) {
    Frame* frame = frame_of(stack->entries()[i]);
    if (!previous || frame->position.line < 0 || !same_place(previous, frame)) {
      if (run > kShownRepeats) fold(run - kShownRepeats);
      run = 0;
    }
    previous = frame;
    if (++run <= kShownRepeats) show(frame);
  }
  if (run > kShownRepeats) fold(run - kShownRepeats);
}

TextBuilder& add_repeats(TextBuilder& text, Py_ssize_t count) {
  return text << "  [Previous line repeated " << count
              << (count > 1 ? " more times]\n" : " more time]\n");
}

// A str takes no weak reference, so this table sweeps out the ones that only it still holds.
class NodeTexts {
 public:
  void add(PyObject* text, Stack* stack) {
    if (stacks_.size() >= sweep_at_) sweep();
    stacks_.emplace(text, borrowed(stack));
  }

  py::object find(py::handle text) const {
    const auto found = stacks_.find(text.ptr());
    return found == stacks_.end() ? py::none() : found->second;
  }

 private:
  static constexpr size_t kFirstSweep = 4096;

  void sweep() {
    std::vector<py::object> unused;  // Released after the loop, since that may let threads in.
    unused.reserve(stacks_.size());
    std::erase_if(stacks_, [&](auto& item) {
      if (Py_REFCNT(item.first) > 1) return false;
      unused.push_back(item.second);
      auto& texts = as_stack(item.second)->node_texts;
      Py_CLEAR(texts[texts[1] == item.first]);
      return true;
    });
    sweep_at_ = std::max(kFirstSweep, stacks_.size() * 2);
  }

  std::unordered_map<PyObject*, py::object> stacks_;
  size_t sweep_at_ = kFirstSweep;
};

NodeTexts& g_node_texts = *new NodeTexts;

}  // namespace

void set_source_readers(py::object read_lines, py::object show_filename) {
  g_read_lines = read_lines.release();
  g_show_filename = show_filename.release();
}

py::object stripped(PyObject* text) {
  Py_ssize_t start = 0, end = PyUnicode_GET_LENGTH(text);
  while (start < end && Py_UNICODE_ISSPACE(PyUnicode_READ_CHAR(text, start))) ++start;
  while (start < end && Py_UNICODE_ISSPACE(PyUnicode_READ_CHAR(text, end - 1))) --end;
  return checked(PyUnicode_Substring(text, start, end));
}

py::object Formatter::lines_for(Frame* frame, int first_line) {
  for (const auto& [filename, lines] : files_) {
    if (filename.ptr() == frame->filename) return lines;
  }
  const py::object lines = checked(run_python([&] {
    return PyObject_CallFunction(g_read_lines.ptr(), "OOi", frame->filename, frame->qualname,
                                 first_line);
  }));
  if (!PyList_Check(lines.ptr())) throw py::type_error("source lines must come as a list");
  // Different pieces of code can go by one name such as <string>.
  if (!is_pseudo_file(frame->filename) && files_.size() < kRememberedFiles) {
    files_.emplace_back(borrowed(frame->filename), lines);
  }
  return lines;
}

PyObject* Formatter::line(Frame* frame) {
  if (frame->line) return frame->line;
  const std::shared_ptr<Source> source = frame->source;
  if (!source->lines) {
    py::object lines = lines_for(frame, source->first_line);
    if (!source->lines) source->lines = std::move(lines);
  }
  py::object text = checked(PyUnicode_New(0, 0));
  const int number = frame->position.line;
  if (number >= 1 && number <= PyList_GET_SIZE(source->lines.ptr())) {
    const py::object item = checked(PySequence_GetItem(source->lines.ptr(), number - 1));
    if (PyUnicode_Check(item.ptr())) text = stripped(item.ptr());
  }
  set_once(frame->line, std::move(text));
  frame->source.reset();
  return frame->line;
}

PyObject* Formatter::text(Frame* frame) {
  if (frame->text) return frame->text;
  PyObject* source_line = line(frame);
  const auto show = [&] { return PyObject_CallOneArg(g_show_filename.ptr(), frame->filename); };
  const py::str filename =
      is_pseudo_file(frame->filename) ? checked(run_python(show)) : borrowed(frame->filename);
  TextBuilder text;
  text << "  File \"" << filename.ptr() << "\", line ";
  frame->position.line < 0 ? text << "None" : text << Py_ssize_t{frame->position.line};
  text << ", in " << frame->name << "\n";
  if (PyUnicode_GET_LENGTH(source_line) > 0) text << "    " << source_line << "\n";
  return set_once(frame->text, text.build());
}

py::object Formatter::format(Stack* stack) {
  std::vector<py::object> rows;
  rows.reserve(stack->entries().size());
  visit_rows(
      stack, [&](Frame* frame) { rows.push_back(borrowed(text(frame))); },
      [&](Py_ssize_t count) {
        TextBuilder row;
        rows.push_back(add_repeats(row, count).build());
      });
  py::object list = checked(PyList_New(static_cast<Py_ssize_t>(rows.size())));
  Py_ssize_t index = 0;
  for (py::object& row : rows) PyList_SET_ITEM(list.ptr(), index++, row.release().ptr());
  return list;
}

py::object node_text(Stack* stack, bool stripped) {
  PyObject*& known = stack->node_texts[stripped];
  if (known) return borrowed(known);
  if (stack->entries().empty()) throw py::value_error("an empty stack has no text");
  if (!std::ranges::all_of(stack->entries(), &Entry::resolved)) {
    throw py::value_error("call cleanup() first: the table of texts must not keep code alive");
  }
  Formatter formatter;
  TextBuilder text;
  visit_rows(
      stack,
      [&](Frame* frame) {
        text << formatter.text(frame);
        if (PyUnicode_GET_LENGTH(frame->line) == 0) text << "    " << kNoSource << "\n";
      },
      [&](Py_ssize_t count) { add_repeats(text, count); });
  const py::object result = borrowed(set_once(known, text.build(stripped)));
  g_node_texts.add(result.ptr(), stack);
  return result;
}

py::object stack_for_node_text(py::handle text) { return g_node_texts.find(text); }

}  // namespace fastframes
