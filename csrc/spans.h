// What one thread has done since it was last asked: spans of time, each at one place.
#pragma once

#include <unordered_map>
#include <vector>

#include "watched_frames.h"

namespace fastframes {

template <typename Item>
py::bytes as_bytes(const std::vector<Item>& items) {
  return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)};
}

struct Amounts {
  int64_t nanoseconds = 0, events = 0, unwatched_events = 0, visits = 0;
};

class Spans {
 public:
  size_t size() const { return starts_.size(); }
  bool is_open() const { return !starts_.empty(); }

  bool is_at(const py::object& stack, const py::object& context) const {
    return is_open() && keys_.back() >= first_key_ && current().stack.is(stack) &&
           current().context.is(context);
  }

  void start(const py::object& stack, const py::object& context, int64_t time) {
    const uint32_t key = key_of(stack, context);
    ++sums_[key].visits;
    starts_.push_back(not_earlier(time));
    keys_.push_back(key);
  }

  // From here on, each place gets a new sum. Returns how many there are so far.
  size_t cut() {
    places_.clear();
    return first_key_ = sums_.size();
  }

  int64_t last_start() const { return starts_.back(); }

  // Gives the last span's stretch to the one before it. Its sum stays.
  void unlist_last() {
    if (size() < 2) return;
    starts_.pop_back();
    keys_.pop_back();
  }

  void add(const Amounts& amounts) { sums_[keys_.back()].add(amounts); }

  // Adds to a place's sum, and lists no span.
  void add_at(const py::object& stack, const py::object& context, const Amounts& amounts) {
    sums_[key_of(stack, context)].add(amounts);
  }

  // The last span has used up the numbers from `first` to before `end`.
  void add_numbers(int64_t first, int64_t end, int64_t time) {
    numbers_.insert(numbers_.end(), {first, end, time, keys_.back()});
  }

  // `fastframes._timeline.Spans` reads this.
  py::tuple finish(int64_t thread, int64_t time) {
    starts_.push_back(not_earlier(time));
    for (size_t i = 0; i < keys_.size(); ++i) sums_[keys_[i]].listed += starts_[i + 1] - starts_[i];
    return py::make_tuple(thread, as_bytes(starts_), as_bytes(keys_), as_bytes(numbers_), sums());
  }

  py::list sums() const {
    py::list found;
    for (const Sum& sum : sums_) {
      found.append(py::make_tuple(sum.stack, sum.context, sum.visits, sum.nanoseconds, sum.listed,
                                  sum.events, sum.unwatched_events));
    }
    return found;
  }

 private:
  struct Sum {
    py::object stack, context;
    int64_t visits = 0, nanoseconds = 0, listed = 0, events = 0, unwatched_events = 0;

    void add(const Amounts& amounts) {
      visits += amounts.visits;
      nanoseconds += amounts.nanoseconds;
      events += amounts.events;
      unwatched_events += amounts.unwatched_events;
    }
  };

  uint32_t key_of(const py::object& stack, const py::object& context) {
    const auto [found, is_new] = places_.try_emplace(std::pair(stack.ptr(), context.ptr()),
                                                     static_cast<uint32_t>(sums_.size()));
    if (is_new) sums_.push_back({stack, context});
    return found->second;
  }

  const Sum& current() const { return sums_[keys_.back()]; }
  // The system's clock may be set back.
  int64_t not_earlier(int64_t time) const {
    return is_open() ? std::max(time, starts_.back()) : time;
  }

  std::vector<int64_t> starts_, numbers_;
  std::vector<uint32_t> keys_;  // For each span, its place in `sums_`.
  std::vector<Sum> sums_;
  size_t first_key_ = 0;  // Since the last cut.
  std::unordered_map<std::pair<PyObject*, PyObject*>, uint32_t, PairHash> places_;
};

}  // namespace fastframes
