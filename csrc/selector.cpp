#include "selector.h"

#include <tuple>

#include "code_record.h"
#include "stack_table.h"
#include "walkers.h"

namespace fastframes {
namespace {

bool is_operator_handler(PyObject* name) {
  return PyUnicode_CompareWithASCIIString(name, "__torch_function__") == 0 ||
         PyUnicode_CompareWithASCIIString(name, "__torch_dispatch__") == 0;
}

}  // namespace

Selector::Selector(py::dict verdicts, py::tuple hidden, py::tuple roots)
    : verdicts_(std::move(verdicts)), owned_code_(py::make_tuple(hidden, roots)) {
  for (py::handle code : hidden) hidden_.push_back(code.ptr());
  for (py::handle code : roots) roots_.push_back(code.ptr());
  std::ranges::sort(hidden_);
}

inline Verdict Selector::judge(PyObject* filename) const {
  Judged& slot = recent_[hash_address(filename) % recent_.size()];
  if (slot.filename.ptr() == filename) return slot.verdict;
  const Verdict verdict = judge_anew(filename);
  // A str subclass could hold a model.
  if (PyUnicode_CheckExact(filename)) slot = {borrowed(filename), verdict};
  return verdict;
}

inline Verdict Selector::judge(Entry entry) const {
  const Verdict verdict = judge(filename_of(entry));
  return verdict == kByOwner ? judge_by_owner(entry) : verdict;
}

Verdict Selector::judge_by_owner(Entry entry) const {
  PyObject* owner = owner_of(entry);
  const Verdict verdict = owner ? judge(owner) : kUser;
  return verdict == kByOwner ? kUser : verdict == kIndirect ? kHidden : verdict;
}

Verdict Selector::judge_anew(PyObject* filename) const {
  // The verdicts are small ints, which never die, so a borrowed one is safe on any thread.
  py::object verdict = borrowed(PyDict_GetItemWithError(verdicts_.ptr(), filename));
  if (!verdict) {
    if (PyErr_Occurred()) throw py::error_already_set();
    verdict = checked(run_python([&] { return PyObject_GetItem(verdicts_.ptr(), filename); }));
  }
  const long value = PyLong_AsLong(verdict.ptr());
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return static_cast<Verdict>(value);
}

std::pair<size_t, size_t> Selector::installed_run(std::span<const Entry> entries,
                                                  size_t start) const {
  size_t end = start, hidden_end = start;
  for (; end < entries.size(); ++end) {
    const Verdict verdict = judge(entries[end]);
    if (verdict == kUser || verdict == kIndirect) break;
    if (verdict == kInstalled && is_operator_handler(name_of(entries[end]))) hidden_end = end + 1;
  }
  return {end, hidden_end};
}

template <typename Keep>
void Selector::sift(std::span<const Entry> entries, Keep keep) const {
  size_t run_end = 0, hidden_end = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    Verdict verdict = judge(entries[i]);
    if (verdict == kInstalled) {
      if (i >= run_end) std::tie(run_end, hidden_end) = installed_run(entries, i);
      verdict = i < hidden_end ? kHidden : kUser;
    }
    if (verdict != kHidden && !std::ranges::binary_search(hidden_, entries[i].object)) {
      keep(entries[i], verdict);
    }
  }
}

template <typename Keep>
void Selector::sift_running(Keep keep) const {
  Entries running;
  if (!walk_to(roots_, running)) throw py::error_already_set();
  sift(running.view(), keep);
}

bool Selector::shows(PyObject* code) const { return judge(Entry::at(code, 0)) != kHidden; }

py::object Selector::select(py::handle stack) const {
  compat::Lock lock;
  // Judging runs Python code, in which a cleanup() could release what the entries point to.
  const std::span<const Entry> live = checked_stack(stack)->entries();
  const std::vector<Entry> entries(live.begin(), live.end());
  std::vector<py::object> keep_alive;
  keep_alive.reserve(entries.size());
  for (Entry entry : entries) keep_alive.push_back(borrowed(entry.object));

  Entries kept;
  sift(entries, [&](Entry entry, Verdict) { kept.push(entry); });
  return intern_stack(kept);
}

py::object Selector::frames() const {
  compat::Lock lock;
  Entries kept;
  sift_running([&](Entry entry, Verdict) { kept.push(without_code(entry)); });
  return intern_stack(kept);
}

bool Selector::gather_direct(Entries& out) const {
  bool is_direct = true;
  sift_running([&](Entry entry, Verdict verdict) {
    is_direct &= verdict == kUser;
    if (is_direct) out.push(without_code(entry));
  });
  return is_direct;
}

py::object Selector::capture_function() const {
  return raw_function<2>([selector = *this](PyObject* const* args) -> py::object {
    auto* type = reinterpret_cast<PyTypeObject*>(args[0]);
    if (!PyType_Check(args[0]) || !PyType_IsSubtype(type, stack_type)) {
      throw py::type_error("expected a subclass of Stack");
    }
    const auto skip = py::handle(args[1]).cast<Py_ssize_t>();
    Entries running, captured;
    if (!walk({.skip = skip}, running)) throw py::error_already_set();
    const std::span<const Entry> entries = running.view();
    py::list depths;
    selector.sift(entries, [&](const Entry& entry, Verdict verdict) {
      if (verdict == kIndirect) depths.append(skip + (&entry - entries.data()));
    });
    drop_code(entries, captured);
    return checked(PyTuple_Pack(2, intern_stack(captured, type).ptr(), depths.ptr()));
  });
}

py::object Selector::holder_function(py::type holder_type, py::dict switches, py::str declines,
                                     py::object capture_slowly) const {
  const py::object field = holder_type.attr("captured");
  if (!Py_IS_TYPE(field.ptr(), &PyMemberDescr_Type)) throw py::type_error("expected a slot");
  return variadic_function([=, selector = *this](PyObject* const*, Py_ssize_t count,
                                                 PyObject* keywords) -> py::object {
    if (count || keywords || is_true(checked(PyObject_GetItem(switches.ptr(), declines.ptr())))) {
      return borrowed(Py_NotImplemented);
    }
    Entries running, captured;
    if (!walk({}, running)) throw py::error_already_set();
    bool is_direct = true;
    auto next = running.view().begin();
    captured.fill([&, end = running.view().end()](Entry& entry) {
      if (next == end) return false;
      entry = without_code(*next);
      // Only a frame that still has its code can be asked for its owner.
      Verdict verdict = selector.judge(filename_of(entry));
      if (verdict == kByOwner) verdict = selector.judge_by_owner(*next);
      ++next;
      return is_direct = verdict != kIndirect;
    });
    const py::object stack =
        is_direct ? intern_stack(captured)
                  : checked(run_python([&] { return PyObject_CallNoArgs(capture_slowly.ptr()); }));
    auto* const type = reinterpret_cast<PyTypeObject*>(holder_type.ptr());
    py::object holder = checked(run_python([&] { return type->tp_alloc(type, 0); }));
    is_true(PyMemberDescr_Type.tp_descr_set(field.ptr(), holder.ptr(), stack.ptr()));
    return holder;
  });
}

}  // namespace fastframes
