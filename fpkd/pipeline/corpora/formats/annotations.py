"""An ELAN or Praat file as a manifest's rows."""

import re
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fpkd.core.errors import FpkdError
from fpkd.core.labels import label_number
from fpkd.core.log import counted
from fpkd.core.turns import folded
from fpkd.pipeline.corpora.formats.roles import Voice, find_voices, is_named, kind_of
from fpkd.pipeline.corpora.formats.tiers import (
    NO_WORDS,
    ORIGINAL,
    PREDICTED,
    Annotation,
    Document,
    Link,
    Tier,
    Timeline,
    dominant,
)
from fpkd.pipeline.corpora.tables import Row

SUFFIXES = (".eaf", ".textgrid")
TIER_COLUMNS = ("text", "speaker", "label")  # for which --column names tiers
SILENCE = re.compile(r"<?(sil|sp|silence|silent|pause)>?|<p:>|<eps>|[#_]")  # as Praat and the aligners mark it
WORDLESS = (NO_WORDS, "sounding")
CONFIDENCE = re.compile(r" ?\(\d+%\)")
SCORE = re.compile(r"\s*([^=,;]+?)\s*=\s*(-?\d+(?:[.,]\d+)?(?:e[-+]\d+)?)")  # as in valence=2.5, arousal=3
PAUSE_SECONDS = 0.5  # that ends a turn, in a tier of single words


@dataclass
class Dialogue:
    """One file's turns in order of time, with no media yet. Each comes with its place, for messages."""

    path: Path
    turns: list[tuple[str, Annotation, Row]]
    links: list[Link] = field(default_factory=list)
    tiers: list[str] = field(default_factory=list)
    read_as: dict[str, list[str]] = field(default_factory=dict)  # the tiers of each column
    found: set[str] = field(default_factory=set)  # those of TIER_COLUMNS for which it has the tier that was chosen
    notices: list[str] = field(default_factory=list)
    is_uncorrected: bool = False  # fpkd wrote it, and nobody has changed a prediction


def read_document(path: Path) -> Document:
    if path.suffix.lower() == ".eaf":
        from fpkd.pipeline.corpora.formats.elan import read_eaf

        return read_eaf(path)
    from fpkd.pipeline.corpora.formats.praat import read_textgrid

    return read_textgrid(path)


def is_annotation(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_annotations(path: Path, chosen: Mapping[str, str]) -> Dialogue:
    document = read_document(path)
    chosen = {ours: theirs for ours, theirs in chosen.items() if ours in TIER_COLUMNS}
    is_checked = re.sub(r"[\W_]+", " ", chosen.get("label", "").lower()) == PREDICTED
    tiers = [
        replace(t, annotations=[a for a in t.annotations if not SILENCE.fullmatch(a.text)]) for t in document.tiers
    ]
    voices = find_voices(tiers, {o: t for o, t in chosen.items() if not (is_checked and o == "label")}, path)
    dialogue = Dialogue(path, [], document.links, [tier.name for tier in tiers])

    rows: dict[Voice, list[tuple[Annotation, Row]]] = {}
    users: dict[Tier, dict[Voice, list[str]]] = defaultdict(lambda: defaultdict(list))
    for voice in voices:
        is_words = voice.has_words and kind_of(voice.tier) == "words" and not any(" " in v for v in voice.tier.values)
        speaker = "" if chosen.get("speaker") == "" else voice.speaker
        has_words = voice.has_words and chosen.get("text") != ""
        rows[voice] = [
            (turn, {"speaker": speaker, "text": turn.text if has_words and turn.text not in WORDLESS else ""})
            for turn in (_joined(voice.tier.annotations) if is_words else voice.tier.annotations)
        ]
        dialogue.read_as.setdefault("turns", []).append(voice.tier.name)
        for column, own in voice.columns.items():
            for tier in own:
                users[tier][voice].append(column)
                if column not in (PREDICTED, ORIGINAL):
                    dialogue.read_as.setdefault(column, []).append(tier.name)
    for tier, columns in users.items():
        _fill(tier, columns, rows, dialogue)
    _take_corrections(rows, dialogue, is_checked=is_checked, is_wanted=is_checked or chosen.get("label") != "")
    dialogue.is_uncorrected &= document.is_ours

    for voice, turns in rows.items():
        dialogue.turns += [(f"tier {voice.tier.name!r} at {turn.start:g} s", turn, row) for turn, row in turns]
    dialogue.turns.sort(key=lambda turn: turn[1].start)
    dialogue.found = {ours for ours, name in chosen.items() if any(is_named(tier, name) for tier in tiers)}
    dialogue.found |= dialogue.read_as.keys() | ({"label"} if is_checked else set())
    return dialogue


def require_turns(dialogues: Sequence[Dialogue], chosen: Mapping[str, str], source: Path) -> None:
    tiers = ", ".join(dict.fromkeys(name for dialogue in dialogues for name in dialogue.tiers)) or "none"
    for ours in TIER_COLUMNS:
        if chosen.get(ours) and not any(ours in dialogue.found for dialogue in dialogues):
            raise FpkdError(f"--column names {chosen[ours]!r}, and {source} has no such tier. Its tiers are: {tiers}.")
    if not any(dialogue.turns for dialogue in dialogues):
        raise FpkdError(f"{source} has no tier with turns in it. Name one with --column text=TIER. It has: {tiers}.")


def _joined(words: Sequence[Annotation]) -> Iterator[Annotation]:
    first = 0
    for stop, word in enumerate(words, 1):
        if stop == len(words) or words[stop].start - word.end >= PAUSE_SECONDS:
            yield Annotation(words[first].start, word.end, " ".join(own.text for own in words[first:stop]))
            first = stop


def _fill(
    tier: Tier,
    columns: Mapping[Voice, list[str]],
    rows: Mapping[Voice, list[tuple[Annotation, Row]]],
    dialogue: Dialogue,
) -> None:
    """A speaker's own tier goes before one that is for everybody."""
    turns = sorted(((turn, row, voice) for voice in columns for turn, row in rows[voice]), key=lambda t: t[0].start)
    timeline = Timeline([turn for turn, _, _ in turns])
    found, strays = defaultdict(list), []
    for annotation in tier.annotations:
        places = timeline.about(annotation) if annotation.text else []
        for place in places:
            found[place].append(annotation)
        if annotation.text and not places:
            strays.append(annotation)
    for place, (turn, row, voice) in enumerate(turns):
        for column in columns[voice]:
            cell = _cell(column, turn, found[place])
            is_wanted = cell and (len(columns) == 1 or not row.get(column) or column in ("speaker", "text"))
            row[column] = cell if is_wanted else row.get(column, "")
    if strays and any("label" in own for own in columns.values()):
        dialogue.notices.append(
            f"{dialogue.path}: the tier {tier.name!r} has {counted(len(strays), 'label')} on no turn, "
            f"the first at {strays[0].start:g} s."
        )


def _cell(column: str, turn: Annotation, annotations: Sequence[Annotation]) -> str:
    if column == "text":
        return " ".join(annotation.text for annotation in annotations)
    if column == ORIGINAL:
        return "\n".join(CONFIDENCE.sub("", annotation.text) for annotation in annotations)
    numbers = [number for own in annotations if (number := label_number(own.text)) is not None]
    if column not in (*TIER_COLUMNS, PREDICTED) and len(numbers) == len(annotations) and len(set(numbers)) > 1:
        weights = [annotation.overlap(turn) for annotation in annotations]
        return f"{statistics.fmean(numbers, weights if all(weights) else None):.6g}"
    return ("\n" if column == PREDICTED else "; ").join(dominant(turn, annotations))


def _take_corrections(
    rows: Mapping[Voice, list[tuple[Annotation, Row]]], dialogue: Dialogue, *, is_checked: bool, is_wanted: bool
) -> None:
    """What fpkd predicted is a label only if it differs from the original. Without that, no change can be told."""
    predictions = corrections = 0
    for voice, turns in rows.items():
        has_originals = any(tier.values for tier in voice.columns.get(ORIGINAL, []))
        is_renamed = has_originals and PREDICTED not in voice.columns
        guesses = [annotation for tier in voice.columns.get(ORIGINAL, []) for annotation in tier.annotations]
        for turn, row in turns:
            # In Praat, a turn's edges can be moved without its original's.
            original = row.pop(ORIGINAL, "") or _cell(ORIGINAL, turn, [own for own in guesses if own.overlap(turn)])
            originals = set(map(folded, original.split("\n")))
            values = (row.pop("label", "") if is_renamed else row.pop(PREDICTED, "")).splitlines()
            if scores := dict(SCORE.findall(" ".join(values))) if SCORE.match(original) else None:
                before = dict(SCORE.findall(original))
                changed = {name: value for name, value in scores.items() if is_checked or value != before.get(name)}
                predictions, corrections = predictions + 1, corrections + bool(changed)
                row.update(changed)
                continue
            kept = [value for value in values if is_checked or (has_originals and folded(value) not in originals)]
            predictions, corrections = predictions + bool(values), corrections + bool(kept)
            if kept and is_wanted:
                row["label"] = "; ".join(kept)
    dialogue.is_uncorrected = not corrections
    if predictions > corrections:
        dialogue.notices.append(
            f"The emotions in {dialogue.path} are fpkd's own predictions, and only corrected ones are read as labels: "
            f"{corrections:,} of {predictions:,}. "
            f"If you have checked them all, give --column {shlex.quote(f'label={PREDICTED}')}."
        )
