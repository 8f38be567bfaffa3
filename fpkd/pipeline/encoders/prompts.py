"""The prompts that the text encoder completes (eq. 1 and 2)."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fpkd.core.turns import Turn
from fpkd.pipeline.encoders.templates import parse_template
from fpkd.pipeline.presets import TextSettings

SHORT = '{context}{speaker}: "{text}" {speaker} feels {mask}.'
NEUTRAL_NAMES = ("Alex", "Sam", "Jordan", "Taylor", "Casey", "Riley", "Morgan", "Jamie")
SPEAKER_CODE = re.compile(r"[A-Za-z]?|.*[\d_].*|(?i:speaker|spk)\W*[A-Za-z]?|(?i:unknown)")  # Ses01F, B, Speaker A
STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


class Prompt(NamedTuple):
    """The parts of a prompt, in order. The mask, or the start of the answer, stands between `cue` and `ending`."""

    lead: str
    context: str  # cut from its beginning when the prompt is too long
    turn: str
    cue: str
    ending: str


def build_prompts(turns: Sequence[Turn], settings: TextSettings) -> Iterator[Prompt | None]:
    """One prompt a turn, or None for a turn with no words."""
    template = (
        None if settings.prompt == "paper" else parse_template(settings.prompt if settings.is_template else SHORT)
    )
    is_causal = settings.family == "causal"
    # A causal model reads prompts that begin alike only once, so its window moves seldom, and then by half.
    kept = (settings.context + 1) // 2 if is_causal else settings.context
    windows: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for turn in turns:
        if not (words := _tidy(turn.text)):
            yield None
            continue
        window = windows[turn.dialogue]
        if len(window) > settings.context:
            del window[: len(window) - kept]
        window.append((_tidy(turn.speaker), words))
        names = _names([speaker for speaker, _ in window], settings.names == "neutral", from_first=is_causal)
        name = names[-1]
        if not template:
            talk = " ".join(said for _, said in window)
            yield Prompt("In this talk:", f" {talk} and ", words, f" make {name} feel", "")
        else:
            earlier = "".join(f"{who}: {said}\n" for who, (_, said) in zip(names[:-1], window, strict=False))
            lead, label, cue, ending = (part.format(speaker=name) for part in template[:4])
            yield Prompt(lead, (earlier if "context" in template.fields else "") + label, words, cue, ending)


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(STRAIGHT_QUOTES).split())


def _names(speakers: list[str], is_neutral: bool, *, from_first: bool) -> list[str]:
    """Codes, or all names, become neutral names. These are given out by order in the prompt, so that none identifies
    a person: from the last speaker backwards, or from the first, which keeps a name the same in the next prompt."""
    order = dict.fromkeys(speakers if from_first else reversed(speakers))
    if is_neutral:
        endless = (f"{name} {lap}" if lap > 1 else name for lap in itertools.count(1) for name in NEUTRAL_NAMES)
        names = dict(zip(order, endless, strict=False))
    else:
        spare = itertools.cycle([name for name in NEUTRAL_NAMES if name not in speakers] or NEUTRAL_NAMES)
        names = {speaker: next(spare) if SPEAKER_CODE.fullmatch(speaker) else speaker for speaker in order}
    return [names[speaker] for speaker in speakers]
