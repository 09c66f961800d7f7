// A hash table whose chains run through the items themselves, so an item costs one pointer more.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace fastframes {

// It owns nothing. `hash_of(item)` must stay the same while the item is in the table.
template <typename Item, Item* Item::* next, uint64_t (*hash_of)(const Item*)>
class Chains {
 public:
  size_t size() const { return count_; }

  template <typename Matches>
  Item* find(uint64_t hash, Matches matches) {
    Item* item = bucket_for(hash);
    while (item && !matches(item)) item = item->*next;
    return item;
  }

  // Call this first. It may throw, and then `add` cannot.
  void make_room() {
    const size_t size = buckets_.size();
    const bool crowded = count_ >= size;
    if (crowded || (size > kMinBuckets && count_ < size / 8)) resize(crowded ? size * 2 : size / 2);
  }

  void add(Item* item) {
    link(item);
    ++count_;
  }

  void remove(Item* item) {
    Item** place = &bucket_for(hash_of(item));
    while (*place != item) place = &((*place)->*next);
    *place = item->*next;
    --count_;
  }

  void clear() { *this = {}; }

 private:
  static constexpr size_t kMinBuckets = 256;

  Item*& bucket_for(uint64_t hash) { return buckets_[hash & (buckets_.size() - 1)]; }
  void link(Item* item) { item->*next = std::exchange(bucket_for(hash_of(item)), item); }

  void resize(size_t size) {
    for (Item* item : std::exchange(buckets_, std::vector<Item*>(size))) {
      while (item) link(std::exchange(item, item->*next));
    }
  }

  std::vector<Item*> buckets_ = std::vector<Item*>(kMinBuckets);
  size_t count_ = 0;
};

}  // namespace fastframes
