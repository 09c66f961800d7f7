"""What `install`, `enabled` and `record` have switched on, for the whole process."""

from .._filter import FrameFilter, checked_filter

frame_filter: FrameFilter = checked_filter(None)
active_hooks: frozenset[str] = frozenset()
