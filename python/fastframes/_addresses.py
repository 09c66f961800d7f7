"""Hides the addresses in guards and messages, which differ from one process to the next."""

import re

_ADDRESS = re.compile(
    r"""
      (___check_\w+\([^\n]{0,1000}?,[ ])\d{5,}(?=\))               # Dynamo's guards on identity,
    | ((?:___dict_version|\bid)\([^\n]{0,1000}?\)[ ]==[ ])\d+
    | \b0x[0-9a-f]{6,}                                             # a repr,
    | (?<=_)\d{9,}                                                 # and a name made from an id.
    """,
    re.VERBOSE,
)


def without_addresses(text: str) -> str:
    return _ADDRESS.sub(lambda found: f"{found[1] or found[2] or ''}...", text)
