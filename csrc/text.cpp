#include "text.h"

#include <charconv>
#include <cstring>

#include "code_record.h"

namespace fastframes {
namespace {

constexpr Py_ssize_t kShownRepeats = 3;
constexpr size_t kRememberedFiles = 64;

// Never released: formatting must still work while the interpreter shuts down.
py::handle g_read_source;
py::handle g_show_filename;

bool is_pseudo_file(PyObject* filename) {
  return PyUnicode_GET_LENGTH(filename) > 0 && PyUnicode_READ_CHAR(filename, 0) == '<';
}

class TextBuilder {
 public:
  // The last one's buffer is used again, which saves an allocation for each node.
  TextBuilder() : buffer_(std::move(spare_)) {}
  ~TextBuilder() { spare_ = std::move(buffer_); }

  // Unlike `std::string::append` this is inlined, and then a literal takes no call at all.
  FASTFRAMES_GNU(always_inline) TextBuilder& operator<<(std::string_view text) {
    std::memcpy(room_for(text.size()), text.data(), text.size());
    size_ += text.size();
    return *this;
  }

  TextBuilder& operator<<(PyObject* text) {
    py::object owner;
    return *this << utf8_of(text, owner);
  }

  TextBuilder& operator<<(Py_ssize_t number) {
    constexpr size_t kMostDigits = 20;
    char* const start = room_for(kMostDigits);
    size_ += std::to_chars(start, start + kMostDigits, number).ptr - start;
    return *this;
  }

  TextBuilder& add_header(const Place& place) {
    const auto show = [&] { return PyObject_CallOneArg(g_show_filename.ptr(), place.filename); };
    const py::str filename =
        is_pseudo_file(place.filename) ? checked(run_python(show)) : borrowed(place.filename);
    *this << "  File \"" << filename.ptr() << "\", line ";
    place.line < 0 ? *this << "None" : *this << Py_ssize_t{place.line};
    return *this << ", in " << place.name << "\n";
  }

  TextBuilder& add_repeats(Py_ssize_t count) {
    return *this << "  [Previous line repeated " << count
                 << (count > 1 ? " more times]\n" : " more time]\n");
  }

  py::object build(bool strip = false) const {
    std::string_view text(buffer_.data(), size_);
    if (strip && !text.empty()) text = text.substr(2, text.size() - 3);  // Indent and newline.
    return from_utf8(text);
  }

 private:
  char* room_for(size_t more) {
    if (size_ + more >= buffer_.size()) [[unlikely]]
      buffer_.resize(2 * (size_ + more) + 1);
    return buffer_.data() + size_;
  }

  static inline std::vector<char>& spare_ = *new std::vector<char>;
  std::vector<char> buffer_;
  size_t size_ = 0;
};

// Another thread may have filled the slot while Python code ran.
PyObject* set_once(PyObject*& slot, py::object value) {
  if (!slot) slot = value.release().ptr();
  return slot;
}

// Folds recursion as tracebacks do. Give it each place, outermost first.
template <typename Fold>
class Repeats {
 public:
  explicit Repeats(Fold fold) : fold_(fold) {}

  bool shows(const Place& place) {
    if (run_ == 0 || place.line < 0 || previous_ != place) end_run();
    previous_ = place;
    return ++run_ <= kShownRepeats;
  }

  void end_run() {
    if (run_ > kShownRepeats) fold_(run_ - kShownRepeats);
    run_ = 0;
  }

 private:
  Fold fold_;
  Place previous_{};
  Py_ssize_t run_ = 0;
};

}  // namespace

void set_source_readers(py::object read_source, py::object show_filename) {
  g_read_source = read_source.release();
  g_show_filename = show_filename.release();
}

inline const SourceLines& Formatter::lines_of(Source& source, PyObject* filename,
                                              PyObject* qualname) {
  return source.lines ? *source.lines : read_lines(source, filename, qualname);
}

const SourceLines& Formatter::read_lines(Source& source, PyObject* filename, PyObject* qualname) {
  for (const auto& [known, lines] : files_) {
    if (known.ptr() == filename) return *(source.lines = lines);
  }
  const py::object result = checked(run_python([&] {
    return PyObject_CallFunction(g_read_source.ptr(), "OOi", filename, qualname, source.first_line);
  }));
  const auto lines = result.cast<std::shared_ptr<SourceLines>>();
  // Different pieces of code can go by one name such as <string>.
  if (!is_pseudo_file(filename) && files_.size() < kRememberedFiles) {
    files_.emplace_back(borrowed(filename), lines);
  }
  if (!source.lines) source.lines = lines;
  return *source.lines;
}

PyObject* Formatter::line(Frame* frame) {
  if (frame->line) return frame->line;
  const std::shared_ptr<Source> source = frame->source;
  const SourceLines& lines = lines_of(*source, frame->filename, frame->qualname);
  set_once(frame->line, from_utf8(lines.line(frame->position.line)));
  frame->source.reset();
  return frame->line;
}

PyObject* Formatter::text(Frame* frame) {
  if (frame->text) return frame->text;
  PyObject* source_line = line(frame);
  TextBuilder text;
  text.add_header(place_of(frame));
  if (PyUnicode_GET_LENGTH(source_line) > 0) text << "    " << source_line << "\n";
  return set_once(frame->text, text.build());
}

py::object Formatter::format(Stack* stack) {
  std::vector<py::object> rows;
  rows.reserve(stack->entries().size());
  Repeats repeats(
      [&](Py_ssize_t count) { rows.push_back(TextBuilder().add_repeats(count).build()); });
  for (size_t i = stack->entries().size(); i-- > 0;) {
    Frame* frame = frame_of(stack->entries()[i]);
    if (repeats.shows(place_of(frame))) rows.push_back(borrowed(text(frame)));
  }
  repeats.end_run();
  py::object list = checked(PyList_New(static_cast<Py_ssize_t>(rows.size())));
  Py_ssize_t index = 0;
  for (py::object& row : rows) PyList_SET_ITEM(list.ptr(), index++, row.release().ptr());
  return list;
}

py::object Formatter::for_node(std::span<const Entry> entries, bool stripped) {
  TextBuilder text;
  Repeats repeats([&](Py_ssize_t count) { text.add_repeats(count); });
  for (size_t i = entries.size(); i-- > 0;) {
    if (entries[i].resolved()) {
      Frame* frame = as_frame(entries[i].object);
      if (!repeats.shows(place_of(frame))) continue;
      text << this->text(frame);
      if (PyUnicode_GET_LENGTH(frame->line) == 0) text << "    " << kNoSource << "\n";
      continue;
    }
    CodeRecord* record = record_of(entries[i]);
    const Place place{record->filename.ptr(), record->name.ptr(),
                      record->line_table.find(entries[i].offset()).line};
    if (!repeats.shows(place)) continue;
    const std::string_view source =
        lines_of(*record->source, place.filename, record->qualname.ptr()).line(place.line);
    text.add_header(place) << "    " << (source.empty() ? kNoSource : source) << "\n";
  }
  repeats.end_run();
  return text.build(stripped);
}

}  // namespace fastframes
