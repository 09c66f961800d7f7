"""Keeps stacks in saved modules."""
