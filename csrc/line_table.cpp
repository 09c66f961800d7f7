#include "line_table.h"

#include <algorithm>
#include <climits>

namespace fastframes {
namespace {

constexpr Py_ssize_t kBytesBetweenBookmarks = 64;

int to_field(int64_t value) {
  return value < 0 || value > INT_MAX ? Position::kUnknown : static_cast<int>(value);
}

// Tables can be forged with `code.replace`, so no read may trust the format.
class Reader {
 public:
  Reader(PyObject* table, LineTable::Bookmark start)
      : at(start),
        bytes_(reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(table))),
        size_(PyBytes_GET_SIZE(table)) {}

  bool done() const { return at.byte >= size_; }

  // Reads one run of instructions, and leaves `at` on the next.
  Position next() { return compat::kHasColumns ? next_with_columns() : next_line_only(); }

  LineTable::Bookmark at;

 private:
  int byte() { return done() ? 0 : bytes_[at.byte++]; }

  int64_t varint() {
    int64_t value = 0;
    for (int shift = 0; shift < 36; shift += 6) {
      const int chunk = byte();
      value |= static_cast<int64_t>(chunk & 63) << shift;
      if (!(chunk & 64)) break;
    }
    return value;
  }

  int advance_line(int64_t delta) { return to_field(at.line += delta); }

  int advance_line_by_varint() {
    const int64_t zigzag = varint();
    return advance_line(zigzag & 1 ? -(zigzag >> 1) : zigzag >> 1);
  }

  // The format of Objects/lnotab_notes.txt in CPython 3.10.
  Position next_line_only() {
    constexpr int kNoLine = -128;
    at.offset += byte();
    const int delta = static_cast<int8_t>(byte());
    return delta == kNoLine ? Position{} : Position{.line = advance_line(delta)};
  }

  // The locations table of InternalDocs/code_objects.md in CPython.
  Position next_with_columns() {
    enum Form { kOneLine = 10, kNoColumns = 13, kLong = 14, kNoLocation = 15 };
    const int header = byte();
    const int form = (header >> 3) & 15;
    at.offset += ((header & 7) + 1) * compat::kBytesPerInstruction;

    Position position;
    if (form < kOneLine) {
      const int columns = byte();
      position.line = position.end_line = advance_line(0);
      position.column = form * 8 + (columns >> 4);
      position.end_column = position.column + (columns & 15);
    } else if (form < kNoColumns) {
      position.line = position.end_line = advance_line(form - kOneLine);
      position.column = byte();
      position.end_column = byte();
    } else if (form == kNoColumns) {
      position.line = position.end_line = advance_line_by_varint();
    } else if (form == kLong) {
      position.line = advance_line_by_varint();
      position.end_line = to_field(at.line + varint());
      position.column = to_field(varint() - 1);
      position.end_column = to_field(varint() - 1);
    }
    return position;
  }

  const uint8_t* bytes_;
  Py_ssize_t size_;
};

}  // namespace

Position ask_python_for(PyCodeObject* code, int offset) {
  Position at{.line = code->co_firstlineno};
  if (offset >= 0) compat::locate(code, offset, &at.line, &at.end_line, &at.column, &at.end_column);
  return at;
}

LineTable::LineTable(PyCodeObject* code)
    : table_(borrowed(code->co_linetable)),
      first_line_(code->co_firstlineno),
      last_found_{0, 0, first_line_} {}

LineTable::Bookmark LineTable::start_for(int offset) const {
  const bool is_ahead = last_found_.offset <= offset;
  // A trace mostly goes on from the furthest place so far.
  if (is_ahead && (bookmarks_.empty() || bookmarks_.back().byte <= last_found_.byte)) {
    return last_found_;
  }
  const auto after = std::ranges::upper_bound(bookmarks_, offset, {}, &Bookmark::offset);
  const Bookmark nearest = after == bookmarks_.begin() ? Bookmark{0, 0, first_line_} : after[-1];
  return is_ahead && nearest.byte <= last_found_.byte ? last_found_ : nearest;
}

Position LineTable::find(int offset) {
  if (offset < 0) return {.line = first_line_};
  Reader reader(table_.ptr(), start_for(offset));
  while (!reader.done()) {
    last_found_ = reader.at;
    const Position position = reader.next();
    if (offset < reader.at.offset) return position;
    const Py_ssize_t marked = bookmarks_.empty() ? 0 : bookmarks_.back().byte;
    if (reader.at.byte >= marked + kBytesBetweenBookmarks) bookmarks_.push_back(reader.at);
  }
  return {};
}

}  // namespace fastframes
