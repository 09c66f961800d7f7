#include "timeline.h"

#include <unordered_map>
#include <vector>

#include "selector.h"
#include "stack_table.h"
#include "walkers.h"

namespace fastframes {
namespace {

// From 3.12, events come from `sys.monitoring`, which Python code sets up.
constexpr bool kIsTraceFunction = PY_VERSION_HEX < 0x030C0000;
constexpr size_t kMostSpans = 100'000;

// Where the thread stands: its stack, and what the caller has said of it. None is a pause.
struct Key {
  py::object stack, context;

  bool operator==(const Key& other) const {
    return stack.is(other.stack) && context.is(other.context);
  }
};

struct KeyHash {
  size_t operator()(const Key& key) const {
    return hash_address(key.stack.ptr()) ^ hash_address(key.context.ptr());
  }
};

template <typename Number>
py::bytes as_bytes(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

// The spans of time since the last `take`, each with the number of its key.
class Spans {
 public:
  size_t size() const { return starts_.size(); }

  void start(const Key& key, int64_t now) {
    now = end_last(now);
    const auto [found, is_new] = numbers_.try_emplace(key, static_cast<uint32_t>(sums_.size()));
    if (is_new) sums_.push_back({key});
    ++sums_[found->second].visits;
    starts_.push_back(now);
    keys_.push_back(found->second);
  }

  py::tuple finish(int64_t now) {
    starts_.push_back(end_last(now));
    py::list sums;
    for (const auto& [key, visits, total] : sums_) {
      sums.append(py::make_tuple(key.stack, key.context, visits, total));
    }
    return py::make_tuple(as_bytes(starts_), as_bytes(keys_), sums);
  }

 private:
  struct Sum {
    Key key;
    int64_t visits = 0, nanoseconds = 0;
  };

  // The system's clock may be set back.
  int64_t end_last(int64_t now) {
    if (starts_.empty()) return now;
    now = std::max(now, starts_.back());
    sums_[keys_.back()].nanoseconds += now - starts_.back();
    return now;
  }

  std::vector<int64_t> starts_;
  std::vector<uint32_t> keys_;
  std::vector<Sum> sums_;
  std::unordered_map<Key, uint32_t, KeyHash> numbers_;
};

class Timeline {
 public:
  Timeline(const Selector& watched, py::object opaque_code, size_t outer_frames, int64_t period,
           py::object clock)
      : watched_(watched),
        opaque_code_(std::move(opaque_code)),
        clock_(std::move(clock)),
        outer_frames_(outer_frames),
        period_(period) {}

  void start(py::object context, py::object on_due) {
    on_due_ = std::move(on_due);
    owner_ = now_.thread = PyThread_get_thread_ident();
    now_.key = {stack_from(0), std::move(context)};
    resume();
    set_tracing(true);
  }

  // Returns false if another trace function has taken the place of ours.
  bool stop() {
    const bool was_whole = is_whole();
    if (now_.thread) set_tracing(false);
    now_.thread = 0;
    outer_.clear();
    on_due_ = py::none();
    return was_whole;
  }

  bool is_whole() const {
    return !kIsTraceFunction || !is_recording() || PyThreadState_Get()->c_traceobj == self().ptr();
  }

  bool is_here() const { return now_.thread == PyThread_get_thread_ident(); }
  bool can_move_here() const { return is_here() || (now_.thread && now_.thread == owner_); }
  py::tuple position() const { return py::make_tuple(now_.key.stack, now_.key.context); }

  // Goes on with another context, and on the calling thread.
  void enter(py::object context) {
    if (!can_move_here()) return;
    outer_.push_back(now_);
    now_.thread = PyThread_get_thread_ident();
    move_to({now_.key.stack, std::move(context)});
    set_tracing(is_recording());
  }

  // Makes a builtin that undoes the next `enter`, if that has happened.
  py::object leaver() {
    return raw_function<0>([this, alive = self(), depth = outer_.size()](PyObject* const*) {
      if (outer_.size() > depth && is_here()) {
        Position outer = outer_[depth];
        outer_.resize(depth);
        now_.thread = outer.thread;
        move_to(std::move(outer.key));
        set_tracing(is_recording());
      }
      return py::none();
    });
  }

  // Gives the start of each span and the end of the last, each span's key, and the sums by key.
  py::tuple take() { return std::exchange(spans_, {}).finish(now()); }

  // Starts the first span after a `take`. The time between belongs to none.
  void resume() {
    const int64_t time = now();
    due_ = time + period_;
    spans_.start(now_.key, time);
  }

  int64_t now() const {
    if (!clock_.is_none()) return clock_().cast<int64_t>();
    const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::nanoseconds>(since_epoch).count();
  }

  // Makes a callback for `sys.monitoring`. `skip` is 1 for the events that end a frame.
  py::object callback(Py_ssize_t skip, py::object if_unwatched) {
    return raw_function<1>([=, this, alive = self()](PyObject* const* args) -> py::object {
      if (!PyCode_Check(args[0])) throw py::type_error("expected a code object");
      if (!is_recording()) return py::none();
      return on_event(args[0], skip) ? py::none() : if_unwatched;
    });
  }

  // Whoever has saved and restored the trace function has made this object the Python one.
  void trace_again(const py::args&) {
    if (kIsTraceFunction && is_recording()) PyEval_SetTrace(trace, self().ptr());
  }

 private:
  struct Position {
    unsigned long thread = 0;  // 0 once it has stopped.
    Key key;
  };

  py::object self() const { return py::cast(this, py::return_value_policy::reference); }
  bool is_recording() const { return is_here() && !now_.key.context.is_none(); }

  void move_to(Key key) {
    spans_.start(key, now());
    std::swap(now_.key, key);
  }

  // All that runs inside opaque code counts as its call.
  py::object stack_from(Py_ssize_t skip) const {
    Entries running, outside;
    if (!walk({.skip = skip}, running)) throw py::error_already_set();
    const std::span<const Entry> entries = running.view();
    size_t first = entries.size() - std::min(outer_frames_, entries.size());
    while (first > 0 && entries[first - 1].object != opaque_code_.ptr()) --first;
    if (first == 0) return intern_stack(running);
    for (Entry entry : entries.subspan(first)) outside.push(entry);
    return intern_stack(outside);
  }

  // Returns whether the code is watched.
  bool on_event(PyObject* code, Py_ssize_t skip) {
    if (!watched_.shows(code)) return false;
    py::object stack = stack_from(skip);
    const int64_t time = now();
    if (!stack.is(now_.key.stack)) {
      std::swap(now_.key.stack, stack);
      spans_.start(now_.key, time);
    }
    if ((time >= due_ || spans_.size() >= kMostSpans) && outer_.empty() && --patience_ < 0) {
      // It may decline. An uneven wait will not meet the same line of a loop each time.
      patience_ = static_cast<int>(static_cast<uint64_t>(time) * kMultiplier >> 59);
      const py::object on_due = on_due_;
      checked(run_python([&] { return PyObject_CallNoArgs(on_due.ptr()); }));
    }
    return true;
  }

  static int trace(PyObject* self, PyFrameObject* frame, int event, PyObject*) {
    if (event != PyTrace_LINE && event != PyTrace_RETURN) return 0;
    return entry_point([&] {
      const py::object code = checked(PyFrame_GetCode(frame));
      if (traced_ && traced_self_ == self && traced_->is_recording()) {
        traced_->on_event(code.ptr(), event == PyTrace_RETURN);
      }
      return 0;
    });
  }

  // For the calling thread. Someone else's trace function stays.
  void set_tracing(bool is_on) {
    if constexpr (!kIsTraceFunction) return;
    const py::object object = self();
    const PyObject* present = PyThreadState_Get()->c_traceobj;
    if (is_on && !PyThreadState_Get()->c_tracefunc) {
      traced_ = this;
      traced_self_ = object.ptr();
      PyEval_SetTrace(trace, object.ptr());
    } else if (!is_on && present == object.ptr()) {
      PyEval_SetTrace(nullptr, nullptr);
    }
  }

  // The timeline behind the trace function's object, since a cast for each line would be slow.
  static inline thread_local Timeline* traced_ = nullptr;
  static inline thread_local PyObject* traced_self_ = nullptr;

  Selector watched_;
  py::object opaque_code_, clock_, on_due_;
  size_t outer_frames_;
  int64_t period_, due_ = 0;
  int patience_ = 0;
  unsigned long owner_ = 0;
  Position now_;
  std::vector<Position> outer_;
  Spans spans_;
};

}  // namespace

void define_timeline(py::module_& module) {
  const py::call_guard<compat::Lock> locked;
  py::class_<Timeline>(module, "Timeline")
      .def(py::init<const Selector&, py::object, size_t, int64_t, py::object>())
      .def("start", &Timeline::start, locked)
      .def("stop", &Timeline::stop, locked)
      .def("is_here", &Timeline::is_here, locked)
      .def("can_move_here", &Timeline::can_move_here, locked)
      .def("position", &Timeline::position, locked)
      .def("enter", &Timeline::enter, locked)
      .def("leaver", &Timeline::leaver, locked)
      .def("take", &Timeline::take, locked)
      .def("resume", &Timeline::resume, locked)
      .def("now", &Timeline::now)
      .def("callback", &Timeline::callback)
      .def("__call__", &Timeline::trace_again, locked);
}

}  // namespace fastframes
