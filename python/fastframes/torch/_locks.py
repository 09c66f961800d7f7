"""Locks that a forked child can take."""

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """Makes a lock that is released in a forked child, where its holder no longer exists."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
