"""The errors that a user can mend."""

from collections.abc import Collection


class FpkdError(Exception):
    """Says what is wrong, where, and how to mend it. The command line prints it without a traceback."""


def require_choice(what: str, value: str, allowed: Collection[str]) -> None:
    if value not in allowed:
        raise FpkdError(f"Unknown {what} {value!r}. Choose from: {', '.join(allowed)}.")
