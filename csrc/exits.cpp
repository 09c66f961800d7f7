#include "exits.h"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>

#ifndef _WIN32
#include <unistd.h>
#endif
#ifdef __linux__
#include <sys/syscall.h>
#endif

namespace fastframes {
namespace {

// Unlike Python's functions, it works on any thread.
void die_of(int number) {
  std::signal(number, SIG_DFL);
#ifndef _WIN32
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, number);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
#endif
  std::raise(number);
}

#ifdef _WIN32

bool has_default_action(int) { return false; }
void overhear_signal(int, bool) {}
int take_signal() { return 0; }

#else

// How long a fatal signal is put off: until some thread gets the GIL, and then for the report.
constexpr time_t kSecondsToHear = 5, kSecondsToReport = 60;

struct Overheard {
  std::atomic<void (*)(int)> handler = nullptr;
  std::atomic<bool> is_fatal = false;
};

Overheard g_signals[NSIG];
std::atomic<pid_t> g_process = 0;
std::atomic<int> g_received = 0;
std::atomic<time_t> g_deadline = 0;  // 0 until a fatal signal has come.

time_t monotonic_seconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec;
}

// Has the signal come again each second. `timer_create` itself is not safe in a handler.
void repeat([[maybe_unused]] int number) {
#ifdef __linux__
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = number;
  const itimerspec each_second = {{1, 0}, {1, 0}};
  int timer;
  if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0) {
    syscall(SYS_timer_settime, timer, 0, &each_second, nullptr);
  }
#endif
}

void on_signal(int number) {
  if (g_signals[number].is_fatal) {
    const time_t now = monotonic_seconds(), deadline = g_deadline;
    if (getpid() != g_process || (deadline && now > deadline)) {
      return die_of(number);
    }
    if (deadline) return;
    g_deadline = now + kSecondsToHear;
    const int error = errno;
    repeat(number);
    errno = error;
  }
  g_received = number;
  g_signals[number].handler.load()(number);
}

struct sigaction action_of(int number) {
  struct sigaction action = {};
  if (number < 1 || number >= NSIG || sigaction(number, nullptr, &action) < 0) {
    throw py::value_error("no such signal");
  }
  return action;
}

// Unlike `signal.getsignal`, it knows of handlers that native code has set.
bool has_default_action(int number) { return action_of(number).sa_handler == SIG_DFL; }

// Gets in front of the handler that Python has set. If the signal `is_fatal`, that handler only
// reports and dies, so the process is ended here if it does not get to run.
void overhear_signal(int number, bool is_fatal) {
  if (const pid_t process = getpid(); g_process.exchange(process) != process) {
    g_received = 0;
    g_deadline = 0;
  }
  struct sigaction action = action_of(number);
  const auto handler = action.sa_handler;
  if (handler == SIG_DFL || handler == SIG_IGN || action.sa_flags & SA_SIGINFO) return;
  g_signals[number].is_fatal = is_fatal;
  if (handler == on_signal) return;
  g_signals[number].handler = handler;
  action.sa_handler = on_signal;
  sigaction(number, &action, nullptr);
}

// The signal that has come since the last call, or 0.
int take_signal() {
  const int number = g_received.exchange(0);
  if (number && g_deadline) g_deadline = monotonic_seconds() + kSecondsToReport;
  return number;
}

#endif

// Turns success into status 1 once Python has shut down, so that no open file loses its data.
void fail_at_exit() {
#ifdef __GLIBC__
  const auto fail = [](int status, void*) {
    if (status == 0) std::exit(1);  // This C library goes on with the other handlers.
  };
  on_exit(fail, nullptr);
#else
  Py_AtExit([] { std::exit(1); });
#endif
}

}  // namespace

void define_exits(py::module_& module) {
  module.def("has_default_action", has_default_action);
  module.def("overhear_signal", overhear_signal, py::arg("number"), py::arg("is_fatal"));
  module.def("take_signal", take_signal);
  module.def("die_of", die_of);
  module.def("fail_at_exit", fail_at_exit);
}

}  // namespace fastframes
