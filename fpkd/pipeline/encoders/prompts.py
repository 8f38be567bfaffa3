"""The prompts that the text encoder completes (eq. 1 and 2)."""

import itertools
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fpkd.core.turns import Turn
from fpkd.pipeline.presets import TextSettings

NEUTRAL_NAMES = ("Alex", "Sam", "Jordan", "Taylor", "Casey", "Riley", "Morgan", "Jamie")
SPEAKER_CODE = re.compile(r"[A-Za-z]?|.*[\d_].*|(?i:speaker|spk)\W*[A-Za-z]?|(?i:unknown)")  # Ses01F, B, Speaker A
STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class Prompt(NamedTuple):
    """The parts of a prompt, in order. The mask stands between `cue` and `ending`, and in no part."""

    lead: str
    context: str  # cut from its beginning when the prompt is too long
    turn: str
    cue: str
    ending: str


def build_prompts(turns: Sequence[Turn], settings: TextSettings) -> Iterator[Prompt | None]:
    """One prompt a turn, or None for a turn with no words."""
    windows: dict[str, deque[tuple[str, str]]] = defaultdict(lambda: deque(maxlen=settings.context + 1))
    for turn in turns:
        if not (words := _tidy(turn.text)):
            yield None
            continue
        window = windows[turn.dialogue]
        window.append((_tidy(turn.speaker), words))
        names = _names([speaker for speaker, _ in window])
        name = names[-1]
        if settings.prompt == "paper":
            talk = " ".join(said for _, said in window)
            yield Prompt("In this talk:", f" {talk} and ", words, f" make {name} feel", "")
        else:
            earlier = "".join(f"{who}: {said}\n" for who, (_, said) in zip(names[:-1], window, strict=False))
            yield Prompt("", f'{earlier}{name}: "', words, f'" {name} feels', ".")


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(STRAIGHT_QUOTES).split())


def _names(speakers: list[str]) -> list[str]:
    """Codes become neutral names, given out from the last speaker backwards so that none identifies a person."""
    spare = itertools.cycle([name for name in NEUTRAL_NAMES if name not in speakers] or NEUTRAL_NAMES)
    latest_first = dict.fromkeys(reversed(speakers))
    names = {speaker: next(spare) if SPEAKER_CODE.fullmatch(speaker) else speaker for speaker in latest_first}
    return [names[speaker] for speaker in speakers]
