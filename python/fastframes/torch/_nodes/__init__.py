"""Gives nodes their stacks."""
