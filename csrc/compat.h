// Every difference between CPython versions lives in this file.
#pragma once

#include <Python.h>
#include <frameobject.h>
#include <structmember.h>

#include <cstdint>
#include <initializer_list>
#include <thread>
#include <utility>

// Frame layouts and line tables are private to CPython, so we read them only where we test them.
#if PY_VERSION_HEX < 0x03100000 && PY_RELEASE_LEVEL == PY_RELEASE_LEVEL_FINAL && \
    !(defined(Py_GIL_DISABLED) && PY_MINOR_VERSION != 14) && !defined(FASTFRAMES_PUBLIC_API_ONLY)
#define FASTFRAMES_TESTED_PYTHON 1
#else
#define FASTFRAMES_TESTED_PYTHON 0
#endif

// Only walkers.cpp asks for the internal headers.
#if FASTFRAMES_TESTED_PYTHON && defined(Py_BUILD_CORE_MODULE)
#if PY_VERSION_HEX >= 0x030E0000
// Not pycore_interpframe.h, whose functions have compound literals. MSVC refuses those in C++.
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif
#endif

// An attribute of GCC's and Clang's, for speed alone.
#ifdef __GNUC__
#define FASTFRAMES_GNU(attribute) [[gnu::attribute]]
#else
#define FASTFRAMES_GNU(attribute)
#endif

namespace fastframes::compat {

constexpr bool kTestedPython = FASTFRAMES_TESTED_PYTHON;
constexpr bool kHasColumns = PY_VERSION_HEX >= 0x030B0000;
constexpr int kBytesPerInstruction = 2;
// From 3.15, the instruction with which a frame starts or resumes has a cache entry.
constexpr int kBytesOfResume = (PY_VERSION_HEX >= 0x030F0000 ? 2 : 1) * kBytesPerInstruction;

// Guards all shared state. Like the GIL, which it stands in for, it may let other threads in
// whenever Python code runs.
class Lock {
 public:
#ifdef Py_GIL_DISABLED
  Lock() { PyCriticalSection_Begin(&section_, subject()); }
  ~Lock() { PyCriticalSection_End(&section_); }
#else
  Lock() {}
  ~Lock() {}
#endif
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

#ifdef Py_GIL_DISABLED
 private:
  static PyObject* subject() {
    static PyObject* const object = PyType_GenericAlloc(&PyBaseObject_Type, 0);
    return object;
  }
  PyCriticalSection section_;
#endif
};

inline void allow_try_incref([[maybe_unused]] PyObject* object) {
#if PY_VERSION_HEX >= 0x030E0000
  PyUnstable_EnableTryIncRef(object);
#endif
}

// Fails for an object that is already being destroyed.
inline bool try_incref([[maybe_unused]] PyObject* object) {
#if defined(Py_GIL_DISABLED) && PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_TryIncRef(object);
#elif defined(Py_GIL_DISABLED)
  return false;
#else
  if (Py_REFCNT(object) == 0) return false;
  Py_INCREF(object);
  return true;
#endif
}

// Not constexpr: on Windows these come from a DLL, so their addresses are no constants.
#if PY_VERSION_HEX >= 0x030C0000
inline const auto request_code_extra = PyUnstable_Eval_RequestCodeExtraIndex;
inline const auto get_code_extra = PyUnstable_Code_GetExtra;
inline const auto set_code_extra = PyUnstable_Code_SetExtra;
#else
inline const auto request_code_extra = _PyEval_RequestCodeExtraIndex;
inline const auto get_code_extra = _PyCode_GetExtra;
inline const auto set_code_extra = _PyCode_SetExtra;
#endif

// A new reference, or null if there is no such item. For keys whose comparison cannot fail.
inline PyObject* dict_item(PyObject* dict, PyObject* key) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* item = nullptr;
  PyDict_GetItemRef(dict, key, &item);
  return item;
#else
  return Py_XNewRef(PyDict_GetItemWithError(dict, key));
#endif
}

// A new reference to what a weak reference points to, or null if that has died.
inline PyObject* referent_of(PyObject* reference) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* object = nullptr;
  PyWeakref_GetRef(reference, &object);
  return object;
#else
  PyObject* object = PyWeakref_GetObject(reference);
  return object == Py_None ? nullptr : Py_XNewRef(object);
#endif
}

// From 3.14, an immortal object's count has room both ways, for extensions that never test for one.
// A stack counts each of its entries twice, so it leaves that test out too.
#if FASTFRAMES_TESTED_PYTHON && PY_VERSION_HEX >= 0x030E0000 && SIZEOF_VOID_P > 4 && \
    !defined(Py_GIL_DISABLED) && !defined(Py_REF_DEBUG)
inline void incref(PyObject* object) { ++object->ob_refcnt; }
inline void decref(PyObject* object) {
  if (--object->ob_refcnt == 0) _Py_Dealloc(object);
}
#else
inline void incref(PyObject* object) { Py_INCREF(object); }
inline void decref(PyObject* object) { Py_DECREF(object); }
#endif

// The exception being raised, with its traceback attached. Clears the error.
inline PyObject* take_exception() {
#if PY_VERSION_HEX >= 0x030C0000
  return PyErr_GetRaisedException();
#else
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback) PyException_SetTraceback(error, traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
#endif
}

// Steals `error`.
inline void restore_exception(PyObject* error) {
#if PY_VERSION_HEX >= 0x030C0000
  PyErr_SetRaisedException(error);
#else
  PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
#endif
}

#if PY_VERSION_HEX >= 0x030B0000
inline PyObject* qualname_of(PyCodeObject* code) { return code->co_qualname; }
inline int offset_of(PyFrameObject* frame) { return PyFrame_GetLasti(frame); }
inline PyObject* globals_of(PyFrameObject* frame) {
  PyObject* globals = PyFrame_GetGlobals(frame);
  Py_DECREF(globals);
  return globals;
}
inline void locate(PyCodeObject* code, int offset, int* line, int* end_line, int* column,
                   int* end_column) {
  PyCode_Addr2Location(code, offset, line, column, end_line, end_column);
}
#else
inline PyObject* qualname_of(PyCodeObject* code) { return code->co_name; }
inline int offset_of(PyFrameObject* frame) { return frame->f_lasti * kBytesPerInstruction; }
inline PyObject* globals_of(PyFrameObject* frame) { return frame->f_globals; }
inline void locate(PyCodeObject* code, int offset, int* line, int*, int*, int*) {
  *line = PyCode_Addr2Line(code, offset);
}
#endif

// While it lives, this thread may call deeper than the program's limit on recursion.
class RecursionHeadroom {
 public:
  RecursionHeadroom() { add(kFrames); }
  ~RecursionHeadroom() { add(-kFrames); }
  RecursionHeadroom(const RecursionHeadroom&) = delete;
  RecursionHeadroom& operator=(const RecursionHeadroom&) = delete;

 private:
  static constexpr int kFrames = 100;

  void add([[maybe_unused]] int frames) {
#if PY_VERSION_HEX < 0x030B0000
    thread_->recursion_depth -= frames;
#elif PY_VERSION_HEX < 0x030C0000
    thread_->recursion_remaining += frames;
#elif FASTFRAMES_TESTED_PYTHON
    thread_->py_recursion_remaining += frames;
#endif
  }

  [[maybe_unused]] PyThreadState* thread_ = PyThreadState_Get();
};

// Only a Python before 3.12 needs these two, since it has no `sys.monitoring`.
#if PY_VERSION_HEX < 0x030C0000
inline void set_trace(PyThreadState* thread, Py_tracefunc function, PyObject* object) {
  if (_PyEval_SetTrace(thread, function, object) < 0) PyErr_WriteUnraisable(object);
}
#if PY_VERSION_HEX >= 0x030B0000
inline bool is_idle(PyThreadState* thread) { return !thread->cframe->current_frame; }
#else
inline bool is_idle(PyThreadState* thread) { return !thread->frame; }
#endif
#else
inline void set_trace(PyThreadState*, Py_tracefunc, PyObject*) {}
inline bool is_idle(PyThreadState*) { return false; }
#endif

// The first of this interpreter's thread states, once it is whole. A native thread adds its own
// without the GIL, and Python 3.11 fills that in only afterwards. We do not take the list's lock,
// since `sys._current_frames` may hold it while it waits for the GIL.
inline PyThreadState* newest_thread() {
  PyThreadState* const own = PyThreadState_Get();
  PyThreadState* const newest = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
  const auto is_whole = [&] {
#if PY_VERSION_HEX < 0x030D0000
    if (!newest->cframe) return false;
#endif
    return newest == own || PyThreadState_Next(newest);  // Our own must come after it.
  };
  while (!is_whole()) std::this_thread::yield();
  return newest;
}

inline void set_profile_of_all_threads(Py_tracefunc function, PyObject* object) {
#if PY_VERSION_HEX >= 0x030C0000
  PyEval_SetProfileAllThreads(function, object);
#else
  for (PyThreadState* thread = newest_thread(); thread; thread = PyThreadState_Next(thread)) {
    if (_PyEval_SetProfile(thread, function, object) < 0) PyErr_WriteUnraisable(object);
  }
#endif
}

// Where the instruction at `offset` lies in a code object that holds its instructions itself.
inline uintptr_t instruction_address(const void* code, Py_ssize_t offset) {
#if FASTFRAMES_TESTED_PYTHON && PY_VERSION_HEX >= 0x030B0000
  constexpr size_t kFirst = offsetof(PyCodeObject, co_code_adaptive);
#else
  constexpr size_t kFirst = sizeof(PyVarObject);
#endif
  return reinterpret_cast<uintptr_t>(code) + kFirst + offset;
}

#ifdef Py_BUILD_CORE_MODULE

#if FASTFRAMES_TESTED_PYTHON && PY_VERSION_HEX >= 0x030B0000
// From 3.14, the mark on a reference that is not counted, as one to an immortal object.
constexpr uintptr_t kUncountedTag = 1;

inline PyCodeObject* code_of(_PyInterpreterFrame* frame) {
#if PY_VERSION_HEX >= 0x030E0000
  return reinterpret_cast<PyCodeObject*>(frame->f_executable.bits & ~kUncountedTag);
#elif PY_VERSION_HEX >= 0x030D0000
  return _PyFrame_GetCode(frame);
#else
  return frame->f_code;
#endif
}

// A frame's `instruction_address`.
inline uintptr_t address_of(_PyInterpreterFrame* frame) {
#ifdef Py_GIL_DISABLED  // Each thread runs a copy of the instructions.
  PyCodeObject* const code = code_of(frame);
  const auto* copies = static_cast<_PyCodeArray*>(_Py_atomic_load_ptr_acquire(&code->co_tlbc));
  const char* const instruction = reinterpret_cast<char*>(frame->instr_ptr);
  return instruction_address(code, instruction - copies->entries[frame->tlbc_index]);
#elif PY_VERSION_HEX >= 0x030D0000
  return reinterpret_cast<uintptr_t>(frame->instr_ptr);
#else
  return reinterpret_cast<uintptr_t>(frame->prev_instr);
#endif
}

// Whether it is one of the frames that mark a call from C into the interpreter.
inline bool is_shim([[maybe_unused]] _PyInterpreterFrame* frame) {
#if PY_VERSION_HEX >= 0x030E0000
  return frame->owner >= FRAME_OWNED_BY_INTERPRETER;
#elif PY_VERSION_HEX >= 0x030C0000
  return frame->owner == FRAME_OWNED_BY_CSTACK;
#else
  return false;
#endif
}

// The first frame from this one outwards that is not `_PyFrame_IsIncomplete`.
FASTFRAMES_GNU(noinline)
inline _PyInterpreterFrame* first_running(_PyInterpreterFrame* frame) {
  for (; frame; frame = frame->previous) {
    if (is_shim(frame)) continue;
    const PyCodeObject* const code = code_of(frame);
    const Py_ssize_t first = Py_ssize_t{code->_co_firsttraceable} * kBytesPerInstruction;
    if (address_of(frame) >= instruction_address(code, first)) break;
    if (frame->owner == FRAME_OWNED_BY_GENERATOR) break;
  }
  return frame;
}

// Whether a frame, which `callee` lies on, is sure to run. This reads no code object, since at real
// depths that is a cache miss.
//
// A frame that has yet to start can only be below one that C has called, such as a finalizer. From
// 3.13 there is also the frame that checks what `__init__` returns, at its first instruction.
inline bool surely_runs([[maybe_unused]] _PyInterpreterFrame* frame,
                        [[maybe_unused]] _PyInterpreterFrame* callee) {
#if PY_VERSION_HEX >= 0x030E0000 && !defined(Py_GIL_DISABLED)
  // That frame's code is immortal, and so is the None that a shim has for code.
  return !(frame->f_executable.bits & kUncountedTag);
#elif PY_VERSION_HEX >= 0x030D0000
  return !is_shim(frame) && address_of(frame) != instruction_address(code_of(frame), 0);
#elif PY_VERSION_HEX >= 0x030C0000
  return !is_shim(frame);
#else
  return !callee || !callee->is_entry;
#endif
}
#endif

// Reads a thread's running frames, innermost first. Allocates nothing.
class InterpreterFrames {
 public:
#if !FASTFRAMES_TESTED_PYTHON
  explicit InterpreterFrames(PyThreadState*) {}
  bool next(PyCodeObject*&, uintptr_t&) { Py_UNREACHABLE(); }
  const void* identity() const { Py_UNREACHABLE(); }
  PyObject* globals() const { Py_UNREACHABLE(); }
#elif PY_VERSION_HEX < 0x030B0000
  explicit InterpreterFrames(PyThreadState* thread) : frame_(thread->frame) {}

  bool next(PyCodeObject*& code, uintptr_t& address) {
    if (!frame_) return false;
    code = frame_->f_code;
    address = instruction_address(code, offset_of(frame_));
    last_ = std::exchange(frame_, frame_->f_back);
    return true;
  }
#else
#if PY_VERSION_HEX >= 0x030D0000
  explicit InterpreterFrames(PyThreadState* thread)
      : frame_(first_running(thread->current_frame)) {}
#else
  explicit InterpreterFrames(PyThreadState* thread)
      : frame_(first_running(thread->cframe->current_frame)) {}
#endif

  bool next(PyCodeObject*& code, uintptr_t& address) {
    if (!frame_) return false;
    if (!surely_runs(frame_, last_)) [[unlikely]] {
      frame_ = first_running(frame_);
      if (!frame_) return false;
    }
    code = code_of(frame_);
    address = address_of(frame_);
    last_ = std::exchange(frame_, frame_->previous);
    return true;
  }
#endif

#if FASTFRAMES_TESTED_PYTHON
  // These two are about the frame that `next` has read last.
  const void* identity() const { return last_; }
  PyObject* globals() const { return last_->f_globals; }

 private:
#if PY_VERSION_HEX < 0x030B0000
  PyFrameObject *frame_, *last_ = nullptr;
#else
  _PyInterpreterFrame *frame_, *last_ = nullptr;
#endif
#endif
};

// Calls `visit(name, value)` for each slot of a function's frame. An unbound one's value is null.
// From 3.13, `f_locals` does this without a trace, so there it visits nothing.
template <typename Visit>
void visit_variables([[maybe_unused]] PyFrameObject* frame, [[maybe_unused]] Visit visit) {
#if FASTFRAMES_TESTED_PYTHON && PY_VERSION_HEX < 0x030B0000
  const PyCodeObject* const code = frame->f_code;
  PyObject** slot = frame->f_localsplus;
  PyObject** const cells = slot + code->co_nlocals;
  for (PyObject* names : {code->co_varnames, code->co_cellvars, code->co_freevars}) {
    for (Py_ssize_t n = 0; n < PyTuple_GET_SIZE(names); ++n, ++slot) {
      const bool is_cell = slot >= cells && *slot && PyCell_Check(*slot);
      visit(PyTuple_GET_ITEM(names, n), is_cell ? PyCell_GET(*slot) : *slot);
    }
  }
#elif FASTFRAMES_TESTED_PYTHON && PY_VERSION_HEX < 0x030D0000
  constexpr char kCellOrFree = static_cast<char>(0x40 | 0x80);  // CO_FAST_CELL and CO_FAST_FREE
  _PyInterpreterFrame* const running = frame->f_frame;
  if (running->stacktop == 0) return;  // It has been cleared.
  const PyCodeObject* const code = running->f_code;
  const char* const kinds = PyBytes_AS_STRING(code->co_localspluskinds);
  for (int n = 0; n < code->co_nlocalsplus; ++n) {
    PyObject* const slot = running->localsplus[n];
    const bool is_cell = (kinds[n] & kCellOrFree) && slot && PyCell_Check(slot);
    visit(PyTuple_GET_ITEM(code->co_localsplusnames, n), is_cell ? PyCell_GET(slot) : slot);
  }
#endif
}

#if defined(Py_GIL_DISABLED) && FASTFRAMES_TESTED_PYTHON
extern "C" {
PyAPI_FUNC(void) _PyEval_StopTheWorld(PyInterpreterState*);
PyAPI_FUNC(void) _PyEval_StartTheWorld(PyInterpreterState*);
}
#endif

// While it lives, no other thread runs Python code, provided that this one runs none either.
class OtherThreadsStopped {
 public:
#ifndef Py_GIL_DISABLED
  static constexpr bool kIsPossible = true;
  // A collection would run finalizers, and those may hand over the GIL.
  OtherThreadsStopped() : collects_(PyGC_Disable()) {}
  ~OtherThreadsStopped() {
    if (collects_) PyGC_Enable();
  }

 private:
  bool collects_;
#elif FASTFRAMES_TESTED_PYTHON
  static constexpr bool kIsPossible = true;
  OtherThreadsStopped() { _PyEval_StopTheWorld(PyInterpreterState_Get()); }
  ~OtherThreadsStopped() { _PyEval_StartTheWorld(PyInterpreterState_Get()); }
#else
  static constexpr bool kIsPossible = false;
  OtherThreadsStopped() {}
#endif
};

#endif  // Py_BUILD_CORE_MODULE

}  // namespace fastframes::compat
