"""Locks that a forked child can take."""

import os
import threading


def fork_safe_lock() -> threading.RLock:
    """A lock for the life of the process. In a child, the thread that held it no longer exists."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
