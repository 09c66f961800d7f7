#include "node_texts.h"

#include <algorithm>

#include "chains.h"
#include "code_record.h"
#include "stack_table.h"
#include "text.h"

namespace fastframes {
namespace {

// Every node with a line of its own pays for one, so it is small: no Stack, and no Frames.
struct NodeText {
  NodeText* next_by_entries;
  NodeText* next_by_text;
  PyObject* text;
  size_t first_entry;
  uint32_t entries_hash;
  uint32_t size : 31;
  uint32_t stripped : 1;
};

uint64_t hash_by_entries(const NodeText* item) { return item->entries_hash; }
uint64_t hash_by_text(const NodeText* item) { return hash_address(item->text); }

// Memory is cold when a node is made, and a few misses would cost as much as making its text. So a
// new text is only appended, and enters the tables once something is looked up.
class NodeTexts {
 public:
  PyObject* text_for(const Entries& entries, bool stripped) {
    if (is_past_all_texts(entries.view().front())) return nullptr;
    index();
    const auto hash = static_cast<uint32_t>(entries.identity_hash());
    NodeText* found = by_entries_.find(hash, [&](NodeText* item) {
      return item->entries_hash == hash && item->stripped == stripped &&
             same_entries(entries_of(*item), entries.view());
    });
    return found ? found->text : nullptr;
  }

  NodeText* find(PyObject* text) {
    index();
    return by_text_.find(hash_address(text), [&](NodeText* item) { return item->text == text; });
  }

  std::span<const Entry> entries_of(const NodeText& item) const {
    return {entries_.data() + item.first_entry, item.size};
  }

  void add(const Entries& entries, bool stripped, PyObject* text) {
    const std::span<const Entry> given = entries.view();
    if (items_.size() == items_.capacity()) clear_tables();  // The items are about to move.
    entries_.insert(entries_.end(), given.begin(), given.end());
    items_.push_back({nullptr, nullptr, text, entries_.size() - given.size(),
                      static_cast<uint32_t>(entries.identity_hash()),
                      static_cast<uint32_t>(given.size()), stripped});
    Py_INCREF(text);
    for (Entry entry : given) Py_INCREF(entry.object);
    if (is_past_all_texts(given.front())) {
      record_of(given.front())->end_of_texts = given.front().offset() + 1;
    }
    if (items_.size() >= sweep_at_) sweep();
  }

 private:
  static constexpr size_t kFirstSweep = 4096;

  // True for most nodes of code that is traced for the first time.
  static bool is_past_all_texts(Entry innermost) {
    return !innermost.resolved() && innermost.offset() >= record_of(innermost)->end_of_texts;
  }

  void index() {
    while (by_text_.size() < items_.size()) {
      by_entries_.make_room();
      by_text_.make_room();
      by_entries_.add(&items_[by_text_.size()]);
      by_text_.add(&items_[by_text_.size()]);
    }
  }

  void clear_tables() {
    by_entries_.clear();
    by_text_.clear();
  }

  // A str takes no weak reference, so look now and then for those that only the table holds.
  void sweep() {
    std::vector<PyObject*> unused;
    unused.reserve(items_.size() + entries_.size());
    clear_tables();
    size_t kept = 0, kept_entries = 0;
    for (const NodeText item : items_) {
      if (Py_REFCNT(item.text) > 1) {
        items_[kept] = item;
        items_[kept++].first_entry = kept_entries;
        for (Entry entry : entries_of(item)) entries_[kept_entries++] = entry;
      } else {
        unused.push_back(item.text);
        for (Entry entry : entries_of(item)) unused.push_back(entry.object);
      }
    }
    items_.resize(kept);
    entries_.resize(kept_entries);
    sweep_at_ = std::max(kFirstSweep, kept * 2);
    if (items_.capacity() > sweep_at_ * 2) {
      items_.shrink_to_fit();
      entries_.shrink_to_fit();
    }
    for (PyObject* object : unused) Py_DECREF(object);  // Last, since it may let other threads in.
  }

  std::vector<NodeText> items_;  // They own their texts. The tables have those at the start.
  std::vector<Entry> entries_;   // They own their objects.
  Chains<NodeText, &NodeText::next_by_entries, hash_by_entries> by_entries_;
  Chains<NodeText, &NodeText::next_by_text, hash_by_text> by_text_;
  size_t sweep_at_ = kFirstSweep;
};

NodeTexts& g_node_texts = *new NodeTexts;

}  // namespace

py::object node_text(const Entries& entries, bool stripped) {
  if (entries.view().empty()) throw py::value_error("an empty stack has no text");
  if (PyObject* known = g_node_texts.text_for(entries, stripped)) return borrowed(known);
  const py::object text = Formatter().for_node(entries.view(), stripped);
  // Reading source ran Python code, in which another thread may have got there first.
  if (PyObject* known = g_node_texts.text_for(entries, stripped)) return borrowed(known);
  g_node_texts.add(entries, stripped, text.ptr());
  return text;
}

py::object stack_for_node_text(py::handle text) {
  NodeText* item = g_node_texts.find(text.ptr());
  if (!item) return py::none();
  Entries entries;
  for (Entry entry : g_node_texts.entries_of(*item)) entries.push(entry);
  return intern_stack(entries);
}

}  // namespace fastframes
