"""What a file must pass before it is parsed, since JSON can take twenty times its size."""

MAX_BYTES = 256 << 20


class ReportError(ValueError):
    """A file that cannot be shown. The message is one line."""


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ReportError(f"its JSON is too large: the limit is {MAX_BYTES >> 20} MiB")
