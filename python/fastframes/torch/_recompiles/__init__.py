"""Finds the line behind the guard that a cached version failed on."""
