// Remembers the context that each method call has been given, by the object and the outer context.
//
// A model calls hundreds of modules in a step, and asking Python each time would slow it.
#pragma once

#include <unordered_map>

#include "watched_frames.h"

namespace fastframes {

class KnownCalls {
 public:
  // The `self` of a frame.
  static py::object object_of(py::handle frame) {
    static PyObject *const locals = interned("f_locals"), *const self = interned("self");
    return checked(PyObject_GetItem(checked(PyObject_GetAttr(frame.ptr(), locals)).ptr(), self));
  }

  // Null if it is not known.
  py::object find(py::handle outer, py::handle object) const {
    const auto found = calls_.find({outer.ptr(), object.ptr()});
    if (found == calls_.end()) return {};
    const auto alive =
        py::reinterpret_steal<py::object>(compat::referent_of(found->second.weak_object.ptr()));
    return alive.is(object) ? found->second.inner : py::object();
  }

  void add(const py::object& outer, py::handle object, const py::object& inner) {
    Call call = {outer, checked(PyWeakref_NewRef(object.ptr(), nullptr)), inner};
    if (calls_.size() >= kMostCalls) clear();
    std::swap(calls_[{outer.ptr(), object.ptr()}], call);
  }

  void clear() { std::exchange(calls_, {}); }

 private:
  static constexpr size_t kMostCalls = 50'000;

  struct Call {
    py::object outer, weak_object, inner;
  };

  std::unordered_map<std::pair<PyObject*, PyObject*>, Call, PairHash> calls_;
};

}  // namespace fastframes
