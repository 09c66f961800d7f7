#include "node_texts.h"

#include <cstring>

#include "chains.h"
#include "stack_table.h"
#include "text.h"

namespace fastframes {
namespace {

// Every node with a line of its own pays for one, so it is small: no Stack, and no Frames.
struct NodeText {
  NodeText* next_by_entries;
  NodeText* next_by_text;
  PyObject* text;
  uint32_t entries_hash;
  uint32_t size : 31;
  uint32_t stripped : 1;

  // They follow in the same allocation, and own their objects.
  std::span<Entry> entries() { return {reinterpret_cast<Entry*>(this + 1), size}; }
};

uint64_t hash_by_entries(const NodeText* item) { return item->entries_hash; }
uint64_t hash_by_text(const NodeText* item) { return hash_address(item->text); }

class NodeTexts {
 public:
  PyObject* text_for(const Entries& entries, bool stripped) {
    const auto hash = static_cast<uint32_t>(entries.identity_hash());
    NodeText* found = by_entries_.find(hash, [&](NodeText* item) {
      return item->entries_hash == hash && item->stripped == stripped &&
             same_entries(item->entries(), entries.view());
    });
    return found ? found->text : nullptr;
  }

  NodeText* find(PyObject* text) {
    return by_text_.find(hash_address(text), [&](NodeText* item) { return item->text == text; });
  }

  void add(const Entries& entries, bool stripped, PyObject* text) {
    const std::span<const Entry> given = entries.view();
    by_entries_.make_room();
    by_text_.make_room();
    void* memory = PyMem_Malloc(sizeof(NodeText) + given.size_bytes());
    if (!memory) throw std::bad_alloc();
    auto* item = new (memory) NodeText{nullptr,
                                       nullptr,
                                       Py_NewRef(text),
                                       static_cast<uint32_t>(entries.identity_hash()),
                                       static_cast<uint32_t>(given.size()),
                                       stripped};
    std::memcpy(item->entries().data(), given.data(), given.size_bytes());
    for (Entry entry : given) Py_INCREF(entry.object);
    by_entries_.add(item);
    by_text_.add(item);
    if (by_text_.size() >= sweep_at_) sweep();
  }

 private:
  static constexpr size_t kFirstSweep = 4096;

  // A str takes no weak reference, so look now and then for those that only the table holds.
  void sweep() {
    std::vector<NodeText*> unused;
    by_text_.for_each([&](NodeText* item) {
      if (Py_REFCNT(item->text) == 1) unused.push_back(item);
    });
    for (NodeText* item : unused) {
      by_entries_.remove(item);
      by_text_.remove(item);
    }
    sweep_at_ = std::max(kFirstSweep, by_text_.size() * 2);
    for (NodeText* item : unused) {  // Last, since freeing may let other threads in.
      Py_DECREF(item->text);
      for (Entry entry : item->entries()) Py_DECREF(entry.object);
      PyMem_Free(item);
    }
  }

  Chains<NodeText, &NodeText::next_by_entries, hash_by_entries> by_entries_;
  Chains<NodeText, &NodeText::next_by_text, hash_by_text> by_text_;
  size_t sweep_at_ = kFirstSweep;
};

NodeTexts& g_node_texts = *new NodeTexts;

}  // namespace

py::object node_text(const Entries& entries, bool stripped) {
  if (PyObject* known = g_node_texts.text_for(entries, stripped)) return borrowed(known);
  if (entries.view().empty()) throw py::value_error("an empty stack has no text");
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
  for (Entry entry : item->entries()) entries.push(entry);
  return intern_stack(entries);
}

}  // namespace fastframes
