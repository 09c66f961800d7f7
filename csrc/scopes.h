// Each thread's stack of scopes: objects that say what the calls under way are working on.
//
// A wrapper's `before` callback opens a scope, and the wrapper ends it once its call is over. That
// runs no Python code, so neither an interrupt nor a fault can leave a scope open.
#pragma once

#include "support.h"

namespace fastframes {

// While it lives, the thread may open scopes. It ends those that were opened in that time.
class ScopeOwner {
 public:
  ScopeOwner();
  ~ScopeOwner();
  ScopeOwner(const ScopeOwner&) = delete;
  ScopeOwner& operator=(const ScopeOwner&) = delete;

 private:
  struct ThreadScopes& thread_;
  size_t depth_;
};

// Defines `enter_scope`, `innermost_scope` and `open_scopes`.
void define_scopes(py::module_& module);

}  // namespace fastframes
