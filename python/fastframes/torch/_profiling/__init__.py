"""`profile`: run time and memory by line, from a timeline of lines and torch's own events."""
