// What we remember about a code object. It hangs on `co_extra`, so it goes by identity, and it
// dies with the code without ever keeping it alive.
#pragma once

#include "entries.h"
#include "frame.h"

namespace fastframes {

void init_code_records();

// The one Frame for this instruction, borrowed from the code object. Runs no Python code.
Frame* frame_at(PyCodeObject* code, int offset);

// The Frame stays valid as long as the stack that holds the entry: cleanup() adopts this very one.
inline Frame* frame_of(Entry entry) {
  return entry.resolved() ? as_frame(entry.object)
                          : frame_at(entry.code(), static_cast<int>(entry.offset));
}

inline Entry entry_for(Frame* frame) { return {&frame->ob_base, Entry::kResolved}; }

inline PyObject* filename_of(Entry entry) {
  return entry.resolved() ? as_frame(entry.object)->filename : entry.code()->co_filename;
}

}  // namespace fastframes
