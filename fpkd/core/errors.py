"""The errors that fpkd reports in a few lines."""

import difflib
import traceback
from collections.abc import Collection
from typing import Any

from fpkd.core.machine import library_versions

BUGS = (AttributeError, ImportError, NameError, TypeError)  # what code raises when it does not fit its libraries


class FpkdError(Exception):
    """Says what is wrong, where, and how to mend it. The command line prints it without a traceback."""


class IncompleteError(FpkdError):
    """The command fell short. `result` is what it did all the same."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


class InternalError(FpkdError):
    """A fault in fpkd or a library, which must not be blamed on the user's files."""


def internal_error(doing: str, error: BaseException | str) -> InternalError:
    """`error` may be the traceback that another process printed."""
    details = (error if isinstance(error, str) else "".join(traceback.format_exception(error))).strip()
    summary = details if isinstance(error, str) else "".join(traceback.format_exception_only(error))
    versions = library_versions("fpkd", "av", "mediapipe", "numpy", "torch", "transformers")
    fault = InternalError(
        f"fpkd or one of its libraries failed while {doing}:\n  {summary.strip().splitlines()[-1]}\n"
        "This is a fault in the software, not in your files. Reinstall fpkd, or report it with the output of --debug.\n"
        f"Installed: {', '.join(f'{name} {version}' for name, version in versions.items())}."
    )
    fault.add_note(details)
    return fault


def require_choice(what: str, value: str, allowed: Collection[str]) -> None:
    if value not in allowed:
        raise FpkdError(f"Unknown {what} {value!r}. {choices(value, allowed)}")


def choices(value: str, allowed: Collection[str]) -> str:
    nearest = difflib.get_close_matches(value.lower(), allowed, n=1, cutoff=0.5)
    return "".join(f"Did you mean {name!r}? " for name in nearest) + f"Choose from: {', '.join(allowed)}."
