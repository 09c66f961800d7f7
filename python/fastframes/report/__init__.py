"""Renders findings for the terminal, as JSON and as a page. Private; it never imports torch."""
