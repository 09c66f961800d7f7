#include "timeline.h"

#include <deque>

#include "allocations.h"
#include "clock.h"
#include "known_calls.h"
#include "other_threads.h"

namespace fastframes {
namespace {

using Event = WatchedFrames::Event;

// From 3.12, events come from `sys.monitoring`, which Python code sets up.
constexpr bool kIsTraceFunction = PY_VERSION_HEX < 0x030C0000;
// No operator of torch's is as quick, so nobody will ask what ran during such a span.
constexpr int64_t kBriefNanoseconds = 400;
constexpr int64_t kNanosecondsUntilRetry = 1'000'000;

// Whether a frame that starts or resumes goes on in the same line, which raises no line event.
bool stays_on_its_line(PyObject* object, int offset) {
  auto* code = reinterpret_cast<PyCodeObject*>(object);
  return PyCode_Addr2Line(code, offset) == PyCode_Addr2Line(code, offset + compat::kBytesOfResume);
}

template <typename... Arguments>
py::object call(py::object function, Arguments... arguments) {
  return checked(run_python(
      [&] { return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr); }));
}

class Timeline {
 public:
  Timeline(const Selector& watched, py::object opaque_code, py::object next_number,
           py::object is_guest, py::object clock)
      : rules_(watched, std::move(opaque_code)),
        next_number_(std::move(next_number)),
        is_guest_(std::move(is_guest)),
        clock_(std::move(clock)) {}

  // No span begins until `resume`. Any other thread calls `context_for_thread` when it comes to
  // watched code. If that is None, only the owner and its guests are followed.
  void start(py::object context, py::object on_due, py::object context_for_thread) {
    if (!tracks_.empty()) throw py::value_error("a timeline starts only once");
    on_due_ = std::move(on_due);
    rules_.see_through_running_frames();
    Track& track = *add_track();
    track.context = std::move(context);
    track.frames.follow(Event::kNone, rules_);
    is_running_ = true;
    set_tracing(PyThreadState_Get(), true);
    if (context_for_thread.is_none()) return;
    context_for_thread_ = std::move(context_for_thread);
    for_each_traceable([this](PyThreadState* thread) { set_tracing(thread, true); });
  }

  // Returns false if another trace function has taken the place of ours.
  bool stop() {
    if (!is_running_) return true;
    const bool was_whole = !kIsTraceFunction || !is_owner() || owner().context.is_none() ||
                           is_asleep_ || PyThreadState_Get()->c_traceobj == self().ptr();
    is_running_ = false;
    forget_untraced_threads();
    others_.stop(now());
    known_calls_.clear();
    for_each_traceable([this](PyThreadState* thread) { set_tracing(thread, false); });
    for (const Held& track : tracks_) {
      track->outer.clear();
      track->frames.clear();
    }
    pass_ = on_due_ = context_for_thread_ = on_call_ = on_return_ = py::object();
    return was_whole;
  }

  // At each call of marked code, `on_call(frame, context)` gives the context for that call, or
  // None. When the owner's outermost such call has ended, `on_return` gets that context.
  void follow_calls(py::object on_call, py::object on_return) {
    on_call_ = std::move(on_call);
    on_return_ = std::move(on_return);
  }

  // For a method, `on_call` is asked only once for each object in each context, unless it declines.
  void mark(py::object code, bool is_method) {
    if (is_method) method_ = code;
    marked_.push_back(std::move(code));
  }

  // Asleep, it follows no line. The owner must have taken its spans, and resumes after waking.
  void set_asleep(bool is_asleep, bool follows_calls) {
    if (!is_owner()) return;
    Track& track = owner();
    if (is_asleep && !is_asleep_) others_.stop(now());
    is_asleep_ = is_asleep;
    follows_calls_ = follows_calls || !is_asleep;
    // The ends of these calls go unseen, or have.
    for (; !track.outer.empty() && track.outer.back().frame; track.outer.pop_back()) {
      track.context = track.outer.back().context;
    }
    track.frames.clear();
    if (!is_asleep) track.frames.follow(Event::kNone, rules_);
    for_each_traceable([this](PyThreadState* thread) { set_tracing(thread, !is_asleep_); });
    set_tracing(PyThreadState_Get(), follows_calls_ && !track.context.is_none());
  }

  // Ends a step of the owner's. Gives the time, and how many sums belong to earlier steps.
  std::pair<int64_t, size_t> cut() {
    const int64_t time = end_stretch(owner());
    const size_t sums = owner().spans.cut();
    owner().is_brief = false;
    go_on(owner(), time);
    return {time, sums};
  }

  bool is_owner() const {
    return is_running_ && tracks_.front()->ident == PyThread_get_thread_ident();
  }

  // None on any thread but the owner.
  py::object owners_context() { return is_owner() ? owner().context : py::none(); }

  // The calling thread's stack and context, or None if it is not followed. Not for `on_due`, which
  // may run while a frame that has returned is still on the stack.
  py::object position() {
    const Held track = track_here();
    if (!track) return py::none();
    if (!track->context.is_none()) track->frames.follow(Event::kNone, rules_);
    return py::make_tuple(track->frames.stack(rules_), track->context);
  }

  // Goes on with another context. For a pass, the stack starts afresh, and guests may join.
  void enter(py::object context, bool is_pass) {
    const Held track = new_track_if_none();
    if (!track) return;
    const int64_t time = end_stretch(*track);
    track->outer.push_back({track->context, track->frames.floor, track->is_in_pass});
    track->context = std::move(context);
    if (is_pass) {
      track->frames.follow(Event::kNone, rules_);
      track->frames.floor = track->frames.depth();
      if (!std::exchange(track->is_in_pass, true) && is_owner()) invite_guests(track->context);
    }
    set_tracing(PyThreadState_Get(), !track->context.is_none());
    go_on(*track, time);
  }

  // Makes a builtin that undoes this thread's next `enter`, if that has happened.
  py::object leaver() {
    const Held track = new_track_if_none();
    const size_t depth = track ? track->outer.size() : 0;
    const bool is_outside_pass = is_owner() && !track->is_in_pass;
    return raw_function<0>([=, this, alive = self()](PyObject* const*) {
      if (track && track->outer.size() > depth) leave(*track, depth);
      if (is_outside_pass && after_pass_) call(std::exchange(after_pass_, {}));
      return py::none();
    });
  }

  // Has a function called once the owner's pass is over, even if the timeline stops before that.
  void call_after_pass(py::object function) { after_pass_ = std::move(function); }

  // Gives each thread's spans, the owner's first. The time until `resume` belongs to none.
  py::list take() {
    const bool is_here = !tracks_.empty() && owner().ident == PyThread_get_thread_ident();
    const int64_t time = is_here ? end_stretch(owner()) : now();
    is_gathering_ = false;
    py::list taken;
    for (size_t i = 0; i < tracks_.size(); ++i) {
      Spans spans = std::exchange(tracks_[i]->spans, {});
      if (spans.is_open()) taken.append(spans.finish(tracks_[i]->native_id, time));
    }
    rules_.forget_stacks();
    return taken;
  }

  // Gives the sums of all the other threads up to now. Any thread may ask.
  py::tuple take_others() {
    if (is_running_) forget_untraced_threads();
    return others_.take(now());
  }

  // It is due again after `period`, or with `most` spans and allocations, whichever comes first.
  void resume(int64_t period, size_t most) {
    if (!is_running_ || is_asleep_) return;
    const int64_t time = now();
    retry_period_ = std::min(period, kNanosecondsUntilRetry);
    due_ = time + period;
    most_ = most;
    declined_depth_ = 0;
    is_gathering_ = true;
    go_on(owner(), time);
  }

  // How many spans and allocations have gathered.
  size_t size() const {
    return (tracks_.empty() ? 0 : tracks_.front()->spans.size()) + logged_allocations();
  }

  // Adds time to the owner's line.
  void credit(int64_t nanoseconds) {
    if (is_owner() && owner().spans.is_open()) owner().spans.add({nanoseconds});
  }

  // For where no line may come for long.
  void check_if_due() {
    if (!is_owner() || !is_gathering_ || owner().context.is_none()) return;
    const int64_t time = end_stretch(owner());
    call_if_due(time);
    go_on(owner(), time);
  }

  int64_t now() const { return clock_.is_none() ? unix_nanoseconds() : clock_().cast<int64_t>(); }

  // Makes a callback for `sys.monitoring`, which gives `if_useless` where it need not be called.
  py::object callback(const std::string& kind, py::object if_useless) {
    const Event event = kind == "return" ? Event::kReturn : Event::kLine;
    const bool is_entry = kind == "entry";
    return raw_function<2>([=, this, alive = self()](PyObject* const* args) -> py::object {
      if (!PyCode_Check(args[0])) throw py::type_error("expected a code object");
      const bool is_marked = (is_entry || event == Event::kReturn) && on_marked(args[0], is_entry);
      const bool is_line = !is_entry || stays_on_its_line(args[0], py::cast<int>(args[1]));
      return (is_line && on_event(args[0], event)) || is_marked ? py::none() : if_useless;
    });
  }

  // This object has become the Python trace function: `threading` has set it for a new thread, or
  // someone has saved and restored ours.
  void trace_again(const py::args&) {
    if (!kIsTraceFunction) return;
    if (!is_running_ || (is_asleep_ && !is_owner())) return PyEval_SetTrace(nullptr, nullptr);
    if (const Held track = track_here()) {
      // Lines have gone unseen, so all since the last one that we saw belongs to none.
      track->frames.clear();
      Spans& spans = track->spans;
      if (spans.is_open()) spans.start(rules_.empty(), track->context, spans.last_start());
      track->is_brief = false;
      track->place = py::object();
      if (track->context.is_none()) return;
    }
    PyEval_SetTrace(trace, self().ptr());
  }

 private:
  py::object self() const { return py::cast(this, py::return_value_policy::reference); }
  Track& owner() { return *tracks_.front(); }

  const Held& add_track() {
    const auto number = call(next_number_).cast<int64_t>();
    const Held& track = tracks_.emplace_back(std::make_shared<Track>());
    track->next_number = number;
    return track;
  }

  Held track_here() {
    if (!is_running_ || is_asleep_) return nullptr;
    if (is_owner()) return tracks_.front();
    const Held guest = pass_ ? guest_here() : nullptr;
    return guest ? guest : others_.track_here();
  }

  Held new_track_if_none() {
    if (Held track = track_here(); track || !context_for_thread_ || is_asleep_) return track;
    py::object context = call(context_for_thread_);
    // That call may have let the owner go on.
    return is_running_ && !is_asleep_ ? others_.add_track(std::move(context)) : nullptr;
  }

  Held guest_here() {
    const auto is_here = [](const Held& each) {
      return each->ident == PyThread_get_thread_ident();
    };
    const auto known = std::ranges::find_if(tracks_, is_here);
    Held guest = known == tracks_.end() ? nullptr : *known;
    if (guest && !guest->outer.empty()) return guest;
    if (!is_true(call(is_guest_))) return nullptr;
    if (!guest) guest = add_track();
    if (!pass_) return nullptr;  // The calls above may have let the owner go on.
    guest->context = pass_;
    guest->is_in_pass = true;
    return guest;
  }

  // A thread whose trace function has been replaced would seem to stay at its last line.
  void forget_untraced_threads() {
    if constexpr (!kIsTraceFunction) return;
    const py::object object = self();
    std::vector<unsigned long> traced;
    for_each_thread([&](PyThreadState* thread) {
      if (thread->c_traceobj == object.ptr()) traced.push_back(thread->thread_id);
    });
    others_.keep_only(traced);
  }

  void invite_guests(py::object context) {
    pass_ = std::move(context);
    // A device's thread runs no Python code between passes, and so cannot do this for itself.
    for_each_traceable([this](PyThreadState* thread) {
      if (compat::is_idle(thread)) set_tracing(thread, true);
    });
  }

  void leave(Track& track, size_t depth) {
    const int64_t time = end_stretch(track);
    const Setting setting = track.outer[depth];
    track.outer.resize(depth);
    track.context = setting.context;
    track.frames.floor = setting.floor;
    track.is_in_pass = setting.is_in_pass;
    if (!track.is_in_pass && &track == &owner()) pass_ = py::object();
    set_tracing(PyThreadState_Get(), !track.context.is_none());
    go_on(track, time);
  }

  // Charges the time since the last event. From here to `go_on`, time is ours and no line's.
  int64_t end_stretch(Track& track) {
    const int64_t time = now();
    if (track.is_other) {
      others_.end_stretch(track, time);
      return time;
    }
    const Amounts stretch = track.stretch_until(time);
    if (track.spans.is_open()) track.spans.add(stretch);
    if (stretch.nanoseconds >= kBriefNanoseconds) {
      track.is_brief = false;
      const auto number = call(next_number_).cast<int64_t>();
      const int64_t first = std::exchange(track.next_number, number);
      if (number > first && track.spans.is_open()) track.spans.add_numbers(first, number, time);
    }
    return time;
  }

  void go_on(Track& track, int64_t time) {
    const py::object& stack = track.frames.stack(rules_);
    if (track.is_other) {
      others_.go_on(track, stack);
    } else if (is_gathering_ && !track.spans.is_at(stack, track.context)) {
      const size_t allocations = logged_allocations();
      const bool has_allocated = std::exchange(track.allocations, allocations) != allocations;
      // Else a tight loop would fill the list. In a pass, each span's own stretch is needed.
      if (track.is_brief && !has_allocated) track.spans.unlist_last();
      track.spans.start(stack, track.context, time);
      track.is_brief = !track.is_in_pass;
    }
    track.since = now();
  }

  // `on_due` may decline. It is asked again soon, or as soon as the stack is less deep.
  void call_if_due(int64_t time) {
    const size_t depth = owner().frames.depth() + 1;
    const bool is_full = !declined_depth_ && size() >= most_;
    if (time < due_ && depth >= declined_depth_ && !is_full) return;
    // An uneven wait will not meet the same line of a loop each time.
    const auto share = static_cast<int64_t>(static_cast<uint64_t>(time) * kMultiplier >> 56);
    due_ = time + retry_period_ * share / 128;
    declined_depth_ = depth;
    call(on_due_);
  }

  // Returns false if no more events are needed from this place in the code.
  bool on_event(PyObject* code, Event event) {
    if (!is_running_ || is_asleep_) return tracks_.empty();
    const compat::RecursionHeadroom headroom;
    Held track = track_here();
    if (track ? track->context.is_none() : !context_for_thread_) return true;
    if (!rules_.is_watched(code)) {
      if (track) ++track->unwatched_events;
      return false;
    }
    if (!track && !(track = new_track_if_none())) return true;
    const int64_t time = end_stretch(*track);
    track->frames.follow(event, rules_);
    if (is_gathering_ && is_owner()) call_if_due(time);
    go_on(*track, time);
    return true;
  }

  py::object context_for_call(PyObject* code, const py::object& frame, py::object outer) {
    if (code != method_.ptr()) return call(on_call_, frame, outer);
    const py::object object = KnownCalls::object_of(frame);
    if (py::object known = known_calls_.find(outer, object)) return known;
    py::object inner = call(on_call_, frame, outer);
    if (!inner.is_none() && is_running_) known_calls_.add(outer, object, inner);
    return inner;
  }

  // Returns whether the code is marked.
  bool on_marked(PyObject* code, bool is_call) {
    if (std::ranges::find(marked_, code, [](auto& each) { return each.ptr(); }) == marked_.end()) {
      return false;
    }
    const compat::RecursionHeadroom headroom;
    const Held track = follows_calls_ && is_owner() ? tracks_.front() : track_here();
    if (!track || !on_call_ || track->context.is_none()) return true;
    const py::object frame = borrowed(PyEval_GetFrame());
    if (is_call) {
      const int64_t time = end_stretch(*track);
      py::object context = context_for_call(code, frame, track->context);
      if (!context.is_none() && is_running_) {
        track->outer.push_back(
            {track->context, track->frames.floor, track->is_in_pass, frame.ptr()});
        track->context = std::move(context);
      }
      go_on(*track, time);
    } else if (!track->outer.empty() && track->outer.back().frame == frame.ptr()) {
      const py::object context = track->context;
      leave(*track, track->outer.size() - 1);
      if (is_owner() && track->outer.empty()) {
        const int64_t time = end_stretch(*track);
        call(on_return_, context);
        go_on(*track, time);
      }
    }
    return true;
  }

  static int trace(PyObject* self, PyFrameObject* frame, int what, PyObject*) {
    if (what == PyTrace_EXCEPTION || what == PyTrace_OPCODE || self != traced_self_) return 0;
    return entry_point([&] {
      const py::object code = checked(PyFrame_GetCode(frame)), alive = borrowed(self);
      if (what != PyTrace_LINE) traced_->on_marked(code.ptr(), what == PyTrace_CALL);
      constexpr int kCanResume = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;
      // A function's first line has an event here. The rest of a `yield`'s line has none.
      if (what != PyTrace_CALL ||
          (reinterpret_cast<PyCodeObject*>(code.ptr())->co_flags & kCanResume &&
           stays_on_its_line(code.ptr(), compat::offset_of(frame)))) {
        traced_->on_event(code.ptr(), what == PyTrace_RETURN ? Event::kReturn : Event::kLine);
      }
      return 0;
    });
  }

  template <typename Visit>
  static void for_each_traceable(Visit visit) {
    if constexpr (kIsTraceFunction) for_each_thread(visit);
  }

  // Someone else's trace function stays.
  void set_tracing(PyThreadState* thread, bool is_on) {
    if constexpr (!kIsTraceFunction) return;
    const py::object object = self();
    is_on &= follows_calls_;
    if (is_on && is_running_ && !thread->c_tracefunc) {
      traced_ = this;
      traced_self_ = object.ptr();
      compat::set_trace(thread, trace, object.ptr());
    } else if (!is_on && thread->c_traceobj == object.ptr()) {
      compat::set_trace(thread, nullptr, nullptr);
    }
  }

  // The timeline behind the trace function's object, since a cast for each line would be slow.
  static inline Timeline* traced_ = nullptr;
  static inline PyObject* traced_self_ = nullptr;

  FrameRules rules_;
  py::object next_number_, is_guest_, clock_, on_due_, after_pass_, context_for_thread_;
  py::object on_call_, on_return_, method_;
  KnownCalls known_calls_;
  std::vector<py::object> marked_;
  py::object pass_;          // The context of the owner's pass, or null.
  std::deque<Held> tracks_;  // The owner's, and then its guests'.
  OtherThreads others_;
  bool is_running_ = false, is_gathering_ = false, is_asleep_ = false, follows_calls_ = true;
  int64_t due_ = 0, retry_period_ = 0;
  size_t most_ = 0, declined_depth_ = 0;
};

}  // namespace

void define_timeline(py::module_& module) {
  const py::call_guard<compat::Lock> locked;
  py::class_<Timeline>(module, "Timeline")
      .def(py::init<const Selector&, py::object, py::object, py::object, py::object>(), locked)
      .def("start", &Timeline::start, py::arg("context"), py::arg("on_due"),
           py::arg("context_for_thread") = py::none(), locked)
      .def("stop", &Timeline::stop, locked)
      .def("follow_calls", &Timeline::follow_calls, locked)
      .def("mark", &Timeline::mark, py::arg("code"), py::arg("is_method") = false, locked)
      .def("set_asleep", &Timeline::set_asleep, py::arg("is_asleep"),
           py::arg("follows_calls") = false, locked)
      .def("cut", &Timeline::cut, locked)
      .def("is_owner", &Timeline::is_owner, locked)
      .def("owners_context", &Timeline::owners_context, locked)
      .def("position", &Timeline::position, locked)
      .def("enter", &Timeline::enter, py::arg("context"), py::arg("is_pass") = false, locked)
      .def("leaver", &Timeline::leaver, locked)
      .def("call_after_pass", &Timeline::call_after_pass, locked)
      .def("take", &Timeline::take, locked)
      .def("take_others", &Timeline::take_others, locked)
      .def("resume", &Timeline::resume, locked)
      .def("size", &Timeline::size, locked)
      .def("credit", &Timeline::credit, locked)
      .def("check_if_due", &Timeline::check_if_due, locked)
      .def("now", &Timeline::now)
      .def("callback", &Timeline::callback)
      .def("__call__", &Timeline::trace_again, locked);
}

}  // namespace fastframes
