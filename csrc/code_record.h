// What we remember about a code object: all that is needed to name its instructions later.
//
// It hangs on `co_extra`, so it goes by identity, and it never keeps the code alive. An entry can
// hold the record in place of the code, and so outlive the code without looking up a line first.
#pragma once

#include <unordered_map>

#include "entries.h"
#include "frame.h"

namespace fastframes {

struct CodeRecord {
  PyObject ob_base;
  py::object filename;
  py::object name;
  py::object qualname;
  py::object owner;  // For code that `exec` made, the file that it counts as. Null until known.
  std::shared_ptr<Source> source;
  LineTable line_table;
  int end_of_texts;  // No node's text has its innermost frame at this offset or a later one.
  // Most functions are only ever seen at one call, which then needs no map.
  int first_offset;
  py::object first_frame;
  std::unordered_map<int, py::object> other_frames;
};

void init_code_records();

// Borrowed from the code object. Runs no Python code.
CodeRecord* record_of(PyCodeObject* code);

// For an entry that is not resolved.
inline CodeRecord* record_of(Entry entry) {
  return entry.holds_code() ? record_of(entry.code()) : reinterpret_cast<CodeRecord*>(entry.object);
}

// The one Frame for this instruction, borrowed from its record. Runs no Python code.
Frame* frame_of_instruction(Entry entry);

// The Frame stays valid as long as the stack that holds the entry, also after its cleanup().
inline Frame* frame_of(Entry entry) {
  return entry.resolved() ? as_frame(entry.object) : frame_of_instruction(entry);
}

inline Entry entry_for(Frame* frame) { return Entry::resolved_to(&frame->ob_base); }

// Borrows from `entry`. Where we cannot read line tables, the line must be looked up now.
inline Entry without_code(Entry entry) {
  if (!entry.holds_code()) return entry;
  if constexpr (!compat::kTestedPython) return entry_for(frame_of(entry));
  return Entry::at(&record_of(entry.code())->ob_base, entry.offset());
}

inline void drop_code(std::span<const Entry> entries, Entries& out) {
  for (Entry entry : entries) out.push(without_code(entry));
}

// `find(code)` gives the file that running code counts as, or None if it does not run.
void set_owner_finder(py::object find);
// Borrowed, or null if the code was never asked about while it ran. It may run Python code.
PyObject* owner_of(Entry entry);

inline PyObject* name_of(Entry entry) {
  if (entry.holds_code()) return entry.code()->co_name;
  return entry.resolved() ? as_frame(entry.object)->name : record_of(entry)->name.ptr();
}

inline PyObject* filename_of(Entry entry) {
  if (entry.holds_code()) return entry.code()->co_filename;
  return entry.resolved() ? as_frame(entry.object)->filename : record_of(entry)->filename.ptr();
}

}  // namespace fastframes
