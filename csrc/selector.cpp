#include "selector.h"

#include "code_record.h"
#include "stack_table.h"
#include "text.h"
#include "walkers.h"

namespace fastframes {

Selector::Selector(py::dict verdicts, py::tuple hidden, py::tuple roots)
    : verdicts_(std::move(verdicts)), owned_code_(py::make_tuple(hidden, roots)) {
  for (py::handle code : hidden) hidden_.push_back(code.ptr());
  for (py::handle code : roots) roots_.push_back(code.ptr());
  std::ranges::sort(hidden_);
}

Verdict Selector::judge(PyObject* filename) const {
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

template <typename Keep>
void Selector::sift(std::span<const Entry> entries, Keep keep) const {
  const PyObject* judged = nullptr;
  Verdict verdict = kHidden;
  for (Entry entry : entries) {
    if (PyObject* filename = filename_of(entry); filename != judged) {
      verdict = judge(filename);
      judged = filename;
    }
    if (verdict != kHidden && !std::ranges::binary_search(hidden_, entry.object)) {
      keep(entry, verdict);
    }
  }
}

template <typename Keep>
void Selector::sift_running(Keep keep) const {
  Entries running;
  if (!walk_to(roots_, running)) throw py::error_already_set();
  sift(running.view(), keep);
}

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
  sift_running([&](Entry entry, Verdict) { kept.push(entry_for(frame_of(entry))); });
  return intern_stack(kept);
}

bool Selector::has_indirect() const {
  compat::Lock lock;
  bool found = false;
  sift_running([&](Entry, Verdict verdict) { found |= verdict == kIndirect; });
  return found;
}

py::object Selector::text() const {
  Entries kept;
  bool plain = true;
  sift_running([&](Entry entry, Verdict verdict) {
    plain &= verdict == kUser;
    if (plain) kept.push(entry_for(frame_of(entry)));
  });
  if (!plain || kept.view().empty()) return py::none();
  return node_text(as_stack(intern_stack(kept)), /*stripped=*/true);
}

py::object Selector::text_function() const {
  static PyMethodDef definition = {
      "text",
      [](PyObject* owner, PyObject*) {
        return entry_point(
            [&] { return static_cast<Selector*>(PyCapsule_GetPointer(owner, nullptr))->text(); });
      },
      METH_NOARGS, nullptr};
  auto copy = std::make_unique<Selector>(*this);
  const py::capsule owner(copy.get(), [](void* owned) { delete static_cast<Selector*>(owned); });
  copy.release();
  return checked(PyCFunction_New(&definition, owner.ptr()));
}

}  // namespace fastframes
