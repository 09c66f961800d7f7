"""Gathers what is traced while a recording is open."""
