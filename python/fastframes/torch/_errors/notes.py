"""Adds locations to exceptions, and keeps them when torch raises a new one in their place."""

import sys
from collections.abc import Iterator

from ..._core import Stack
from ..._findings import StartingLine

# On the exception, to tell our notes from other people's.
_OUR_NOTES = "_origin_notes"


def located(what: str, *stacks: Stack) -> str:
    texts = [str(stack).rstrip() for stack in stacks if stack]
    if not texts:
        return f"{what} at no known line"
    if isinstance(stacks[0], StartingLine):
        return f"{what} at no line of yours. It was traced from:\n{texts[0]}"
    return f"{what} at:\n" + "\nand at:\n".join(texts)


def notes_on(error: BaseException) -> list[str]:
    notes: list[str] = vars(error).get(_OUR_NOTES, [])
    return notes


def failing_stack(error: BaseException) -> Stack:
    """The one line that a note blames for a failure in generated code, if there is just one."""
    note = next((note for note in notes_on(error) if note.startswith("The failing ")), "")
    is_single = " at:\n" in note and "\nand at:\n" not in note
    return Stack.parse(note) if is_single else Stack()


def add_note(error: BaseException, note: str) -> None:
    if note in notes_on(error):
        return
    vars(error)[_OUR_NOTES] = [*notes_on(error), note]
    if sys.version_info >= (3, 11):
        error.add_note(note)
    elif note not in str(error):
        message, *others = error.args or ("",)
        if isinstance(message, str):
            error.args = (f"{message}\n{note}", *others)
        else:
            error.args = (*error.args, note)


def chain_of(error: BaseException, earlier: BaseException | None) -> Iterator[BaseException]:
    """`error` and those that it was raised for, up to one that was being handled all along."""
    seen = {id(None), id(earlier)}
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        yield link
        seen.add(id(link))
        link = link.__cause__ or link.__context__
