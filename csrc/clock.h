// The clock and the thread ids that torch's profiler has too.
#pragma once

#include <Python.h>

#include <chrono>
#include <cstdint>
#include <ctime>

namespace fastframes {

inline int64_t unix_nanoseconds() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(since_epoch).count();
}

// The processor time that this thread has used. Where that is not known, it never seems to wait.
inline int64_t busy_nanoseconds() {
#ifdef CLOCK_THREAD_CPUTIME_ID
  timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * int64_t{1'000'000'000} + used.tv_nsec;
#else
  return unix_nanoseconds();
#endif
}

// The system's id for this thread. It needs no GIL.
inline int64_t native_thread_id() { return static_cast<int64_t>(PyThread_get_thread_native_id()); }

}  // namespace fastframes
