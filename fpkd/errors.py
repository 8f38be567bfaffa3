"""The errors that a user can mend."""

import difflib
from collections.abc import Collection


class FpkdError(Exception):
    """Says what is wrong, where, and how to mend it. The command line prints it without a traceback."""


def require_choice(what: str, value: str, allowed: Collection[str]) -> None:
    if value not in allowed:
        raise FpkdError(f"Unknown {what} {value!r}. {choices(value, allowed)}")


def choices(value: str, allowed: Collection[str]) -> str:
    nearest = difflib.get_close_matches(value.lower(), allowed, n=1, cutoff=0.5)
    return "".join(f"Did you mean {name!r}? " for name in nearest) + f"Choose from: {', '.join(allowed)}."
