// The threads of a timeline that are neither its owner nor a guest.
//
// Nothing is joined with their spans, so only sums are kept, and a thread has a track only while it
// is in watched code. Memory then stays bounded, however rarely the owner comes to take them.
#pragma once

#include "track.h"

namespace fastframes {

class OtherThreads {
 public:
  Held track_here() const {
    const auto found = tracks_.find(PyThread_get_thread_ident());
    return found == tracks_.end() ? nullptr : found->second;
  }

  Held add_track(py::object context) {
    const Held track = std::make_shared<Track>();
    track->is_other = true;
    track->context = std::move(context);
    track->busy = busy_nanoseconds();
    tracks_[track->ident] = track;
    return track;
  }

  // On the track's own thread.
  void end_stretch(Track& track, int64_t time) {
    charge(track, time);
    if (time - track.busy_read_at >= kNanosecondsBetweenReadings) {
      track.busy_read_at = time;
      read_busy_time(track);
    }
  }

  // The caller must hold the track, which is dropped if its thread has left watched code.
  void go_on(Track& track, const py::object& stack) {
    track.has_moved |= !stack.is(track.place);
    track.place = stack;
    if (track.frames.depth() == 0 && track.outer.empty()) {
      read_busy_time(track);
      tracks_.erase(track.ident);
    }
  }

  // Drops each track whose thread is not among these, unless it is paused.
  void keep_only(const std::vector<unsigned long>& threads) {
    std::vector<Held> dropped;  // Freeing a stack can run Python code, so that comes last.
    std::erase_if(tracks_, [&](const auto& entry) {
      const auto& [ident, track] = entry;
      const bool goes = !track->context.is_none() && !std::ranges::count(threads, ident);
      if (goes) dropped.push_back(track);
      return goes;
    });
  }

  // Gives the sums, and the processor time that has been used in each context.
  py::tuple take(int64_t time) {
    charge_all(time);
    const Spans sums = std::exchange(sums_, {});
    py::list busy;
    for (const auto& [_, each] : std::exchange(busy_, {})) busy.append(py::cast(each));
    return py::make_tuple(sums.sums(), busy);
  }

  void stop(int64_t time) {
    charge_all(time);
    for (const auto& [_, track] : std::exchange(tracks_, {})) track->outer.clear();
  }

 private:
  // Reading a thread's clock is a system call.
  static constexpr int64_t kNanosecondsBetweenReadings = 1'000'000;

  void charge(Track& track, int64_t time) {
    Amounts stretch = track.stretch_until(time);
    stretch.visits = std::exchange(track.has_moved, false);
    if (track.place) sums_.add_at(track.place, track.context, stretch);
  }

  void charge_all(int64_t time) {
    for (const auto& [_, track] : tracks_) {
      if (track->since == kNever) continue;  // It is in the middle of an event.
      charge(*track, time);
      track->since = time;
    }
  }

  void read_busy_time(Track& track) {
    auto& [context, nanoseconds] = busy_[track.context.ptr()];
    const int64_t busy = busy_nanoseconds();
    context = track.context;
    nanoseconds += busy - std::exchange(track.busy, busy);
  }

  std::unordered_map<unsigned long, Held> tracks_;
  Spans sums_;
  std::unordered_map<PyObject*, std::pair<py::object, int64_t>> busy_;
};

}  // namespace fastframes
