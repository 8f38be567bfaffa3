"""Notices and progress. Both go to standard error, which leaves standard output to the results."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 30  # between progress lines, where they go to a job's log and not to a terminal

T = TypeVar("T")


class Log:
    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.notices: list[str] = []

    def notice(self, message: str) -> None:
        """The same message is given once."""
        if message in self.notices:
            return
        self.notices.append(message)
        if not self.quiet:
            tqdm.write(message, file=sys.stderr)

    @contextmanager
    def progress(self, title: str, total: int, unit: str = "turn", *, wait: float = 0) -> Iterator[Any]:
        """A bar with the rate and the time left. It shows after `wait` seconds. Advance it with `update()`."""
        interval = 0.2 if sys.stderr.isatty() else LOG_INTERVAL_SECONDS
        with tqdm(
            desc=title,
            total=total,
            unit=unit,
            file=sys.stderr,
            disable=self.quiet or not total,
            delay=wait,
            mininterval=interval,
            maxinterval=2 * LOG_INTERVAL_SECONDS,
            smoothing=0,  # turns arrive a batch at a time, so only the overall rate is steady
        ) as bar:
            yield bar


def advancing(bar: Any, items: Iterable[T]) -> Iterator[T]:
    for item in items:
        yield item
        bar.update()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def speakers_line(speakers: int, shared: int | None, nameless: int) -> str:
    """Whether a split keeps speakers apart, as far as that could be checked."""
    if not speakers:
        return "Speakers are not known, and may be on both sides."
    known = f"{shared or 0} of {speakers} speakers are on both sides."
    unknown = f"No speaker is known for {counted(nameless, 'turn')}, whose speakers may be on both sides."
    return known if not nameless else f"At least {known} {unknown}" if shared else unknown
