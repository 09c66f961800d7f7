"""Adds notes with the user's lines to torch's errors."""
