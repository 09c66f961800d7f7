"""Finds the account of the forward operation that has a derivative's number."""

import array
import bisect
from collections import defaultdict

from .accounts import Account

_KEPT_ANYWAY = 4096  # For a graph that waits while others have their backward passes.
_MOST = 1_000_000  # A program may make graphs for ever, and run no backward pass.


class _Thread:
    """Each number from which one thread's functions belong to another account."""

    def __init__(self) -> None:
        self.numbers = array.array("q")
        self.accounts: list[Account | None] = []
        self.oldest_used: int | None = None


class Forwards:
    def __init__(self) -> None:
        self._threads: dict[int, _Thread] = defaultdict(_Thread)

    def add(self, thread: int, next_number: int, account: Account | None) -> None:
        """An operator that makes no function leaves its number to the next."""
        own = self._threads[thread]
        if own.numbers and own.numbers[-1] == next_number:
            own.accounts[-1] = account
        elif not own.numbers or own.accounts[-1] is not account:
            own.numbers.append(next_number)
            own.accounts.append(account)

    def find(self, thread: int, number: int) -> Account | None:
        own = self._threads[thread]
        if (index := bisect.bisect_right(own.numbers, number) - 1) < 0:
            return None
        own.oldest_used = min(index, index if own.oldest_used is None else own.oldest_used)
        return own.accounts[index]

    def forget_old(self) -> None:
        for own in self._threads.values():
            count = max((own.oldest_used or 0) - _KEPT_ANYWAY, len(own.numbers) - _MOST, 0)
            del own.numbers[:count], own.accounts[:count]
            own.oldest_used = None
