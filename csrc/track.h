// One thread's part of a timeline.
#pragma once

#include "clock.h"
#include "spans.h"

namespace fastframes {

constexpr int64_t kNever = INT64_MAX;

// What the caller has said of a thread.
struct Setting {
  py::object context;  // None is a pause.
  size_t floor = 0;
  bool is_in_pass = false;
  const void* frame = nullptr;  // The marked call whose end restores it, if any.
};

struct Track {
  unsigned long ident = PyThread_get_thread_ident();
  int64_t native_id = native_thread_id();
  WatchedFrames frames;
  py::object context;
  bool is_in_pass = false;
  std::vector<Setting> outer;
  int64_t since = kNever;  // When the program went on after the last event.
  int64_t unwatched_events = 0;

  // For the owner and its guests.
  Spans spans;
  int64_t next_number = 0;
  size_t allocations = 0;  // How many were logged when the last span began.
  bool is_brief = false;   // Of the last span.

  // For any other thread.
  bool is_other = false;
  py::object place;  // The stack that it is at, or null for none.
  bool has_moved = false;
  int64_t busy = 0, busy_read_at = 0;

  // Ends the stretch of time since the last event.
  Amounts stretch_until(int64_t time) {
    const int64_t lasted = time - std::min(time, std::exchange(since, kNever));
    return {lasted, 1, std::exchange(unwatched_events, 0)};
  }
};

// Shared, since Python code that runs during an event may let another thread drop the track.
using Held = std::shared_ptr<Track>;

}  // namespace fastframes
