"""Which tiers hold the turns, and which column each of the others fills for which speaker."""

import fnmatch
import itertools
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fpkd.core.errors import FpkdError
from fpkd.core.labels import label_number
from fpkd.pipeline.corpora.formats.tiers import ORIGINAL, PREDICTED, UNKNOWN_SPEAKER, Tier, Timeline

# By a word of a tier's name. Of several, the first kind counts.
KINDS = {
    "phones": r"phone?s?|phonemes?|phonetic|syllables?|ipa",
    "other": r"valence|arousal|dominance|activation|sentiment|intensity|confidence|notes?|comments?"
    r"|remarks?|gestures?|gaze|topics?|translations?|ft|gloss(es)?|pos|noises?|events?|acts?|split|language|tones"
    r"|scene|task",
    "label": r"emotions?|emotionen|emo|labels?|affect|class",
    "words": r"words?",
    "text": r"text|txt|tx|transcript(ion)?s?|trans|utterances?|utts?|sentences?|speech|orthography|ortho|phrases?"
    r"|turns?|ipus?|default|silences",
    "segments": r"ref|segments?|segmentation",
}
MAUS = {"ORT": "words", "ORT-MAU": "words", "KAN": "phones", "KAN-MAU": "phones", "MAU": "phones", "MAS": "phones"}
EMOTION = re.compile(
    r"neu(tral)?|joy(ful)?|hap(py|piness)?|sad(ness)?|ang(ry|er)?|fear(ful)?|disgust(ed)?|surprised?|calm|contempt"
    r"|bored(om)?|exc(ited|itement)?|fru(strated|stration)?|pos(itive)?|neg(ative)?",
    re.IGNORECASE,
)
WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")
SPEAKER = re.compile(r"speakers?|spkr?|talker|who|participant", re.IGNORECASE)
OVERLAP = re.compile(r" \(overlap \d+\)$")
MOSTLY = 0.8


@dataclass(eq=False)
class Voice:
    """A tier of turns, with the tiers that say more about them."""

    tier: Tier
    speaker: str
    has_words: bool
    columns: dict[str, list[Tier]] = field(default_factory=dict)

    def without_name(self, tier: Tier) -> list[str] | None:
        """The rest of that tier's name, if it begins or ends with this speaker's."""
        own, rest = _words(tier.name), _words(_rest(self.tier))
        names = [_words(self.tier.name), rest, _words(self.speaker), rest[1:] if SPEAKER.match(" ".join(rest)) else []]
        for name in filter(None, names):
            if len(own) > len(name) and name in (own[: len(name)], own[-len(name) :]):
                return own[: -len(name)] if own[-len(name) :] == name else own[len(name) :]
        return None


def mostly_emotions(names: Sequence[str]) -> bool:
    return 2 * sum(bool(EMOTION.fullmatch(name)) for name in names) > len(names)


def is_named(tier: Tier, given: str, column: str = "") -> bool:
    """`given` has names or patterns, with commas. A name may leave out the speaker's part of the tier's."""
    own = _words(tier.name)
    return any(
        fnmatch.fnmatchcase(tier.name.lower(), name.strip().lower())
        or (
            bool(words := _words(name))
            and words in (own, _words(column), [word for word in own if word not in _words(_rest(tier))])
        )
        for name in {given, *given.split(",")} - {""}
    )


def kind_of(tier: Tier) -> str | None:
    words = _words(tier.name)
    kinds = (kind for kind, names in KINDS.items() if any(re.fullmatch(names, word) for word in words))
    return MAUS.get(tier.name) or next(kinds, None)


def find_voices(tiers: Sequence[Tier], chosen: Mapping[str, str], path: Path) -> list[Voice]:
    """Their columns `label`, `speaker` and `text` are settled, by `chosen` or else by names and contents."""
    ours = {tier: tier.name.partition("@") for tier in tiers if tier.name.startswith((f"{PREDICTED}@", f"{ORIGINAL}@"))}
    tiers = [tier for tier in tiers if tier.annotations and tier not in ours]
    predicted = {name for _, _, name in ours.values()}
    voices = _voices(tiers, chosen, predicted, path)
    for tier, (column, _, name) in ours.items():
        for voice in voices:
            if voice.tier.name == (tier.parent or name):
                voice.columns.setdefault(column, []).append(tier)
    spoken = {voice.tier for voice in voices if voice.has_words}
    rest = [tier for tier in tiers if tier not in spoken and tier.values and kind_of(tier) != "segments"]
    roots = {voice.tier.parent or voice.tier.name for voice in voices}
    left_out = [  # the speakers that --column text= does not name
        _voice(tier)
        for tier in tiers
        if chosen.get("text") and not (tier.parent or tier.name in roots)
        if kind_of(tier) == "segments" or (kind_of(tier) in (None, "text") and not _holds_codes(tier))
    ]
    for tier in rest:
        owners, words = _owners(tier, [*voices, *(voice for voice in left_out if voice.tier is not tier)])
        for voice in owners:
            voice.columns.setdefault("_".join(words) or "tier", []).append(tier)
    for voice in voices:
        _settle(voice, chosen, path)
    return voices


def _words(name: str) -> list[str]:
    return [word.lower() for word in WORD.findall(name)]


def _rest(tier: Tier) -> str:
    """Its name without the words that say what it holds."""
    if tier.name in MAUS:
        return ""
    known = "|".join(KINDS.values())
    rest = WORD.sub(lambda word: "" if re.fullmatch(known, word[0].lower()) else word[0], tier.name)
    return tier.name if rest == tier.name else rest.strip(" -_@.:/()[]")


def _voice(tier: Tier, *, has_words: bool = True, is_name: bool = False) -> Voice:
    name = OVERLAP.sub("", tier.name if is_name else _rest(tier) or _rest(Tier(tier.parent, [])))
    is_nameless = name == UNKNOWN_SPEAKER or SPEAKER.fullmatch(name)
    return Voice(tier, tier.participant or ("" if is_nameless else name), has_words)


def _voices(tiers: list[Tier], chosen: Mapping[str, str], predicted: set[str], path: Path) -> list[Voice]:
    if text := chosen.get("text"):
        return [_voice(tier) for tier in tiers if is_named(tier, text)]
    taken = [tier for tier in tiers if any(is_named(tier, name) for name in chosen.values() if name)]
    independent = [tier for tier in tiers if not tier.parent]
    free = [t for t in independent if t not in taken and t.name not in predicted and not _holds_codes(t)]
    voices = [_voice(tier, is_name=True) for tier in independent if tier.name in predicted]
    voices += [_voice(tier) for tier in free if kind_of(tier) == "text"]
    worded = [_voice(tier) for tier in free if kind_of(tier) == "words" and _has_phrases(tier)]
    voices += [own for own in worded if all(own.speaker != voice.speaker for voice in voices)]
    unnamed = [tier for tier in free if kind_of(tier) is None]
    # A tier that keeps step with wordier ones says something about their turns.
    for tier in sorted(unnamed, key=lambda tier: -sum(map(len, set(tier.values))) / len(tier.annotations)):
        if not _follows(tier, voices):
            voices.append(_voice(tier))
    for voice in voices:
        values = voice.tier.values
        if voice.tier in unnamed and not voice.tier.participant and _are_few(values) and len(voices) > 1:
            others = ",".join(other.tier.name for other in voices if other is not voice)
            raise FpkdError(
                f"Can't use {path}: the tier {voice.tier.name!r} repeats a few words, such as {values[0]!r}, so it may "
                f"not be a speaker's. If it is not, give --column {shlex.quote(f'text={others}')}. "
                "If it is, add it to that list."
            )
    for first, second in itertools.combinations(voices, 2):
        if first.speaker == second.speaker and second.tier.name not in predicted and _coincide(first.tier, second.tier):
            raise FpkdError(
                f"Can't use {path}: the words may be in the tier {first.tier.name} or {second.tier.name}. "
                f"Choose with --column {shlex.quote(f'text={first.tier.name}')}."
            )
    transcribed = {tier.parent for tier in tiers if kind_of(tier) == "text"}
    unused = [tier for tier in independent if tier not in taken and all(voice.tier is not tier for voice in voices)]
    segments = [t for t in unused if kind_of(t) == "segments" or (t.name in transcribed and not kind_of(t))]
    voices += [_voice(t, has_words=False) for t in segments if not voices or any(c.parent == t.name for c in tiers)]
    if voices:
        return sorted(voices, key=lambda voice: tiers.index(voice.tier))

    # Nothing is transcribed by the turn.
    spans = [tier for tier in independent if tier.annotations[0].seconds]
    labels = [t for t in spans if is_named(t, chosen.get("label", ""))] or [t for t in spans if _holds_labels(t)]
    names = [t for t in spans if _holds_names(t) or is_named(t, chosen.get("speaker", ""))]
    words = [tier for tier in spans if kind_of(tier) == "words"]
    if words and not (names or labels):
        return [_voice(tier) for tier in words]
    for tier in names or labels or [tier for tier in spans if kind_of(tier) != "phones"]:
        voice = _voice(tier, has_words=False)
        is_speakers = len(labels) > 1 or kind_of(tier) or tier.participant
        voice.speaker = voice.speaker if is_speakers else ""
        if all(other.speaker != voice.speaker for other in voices):
            voices.append(voice)
    return voices


def _coincide(first: Tier, second: Tier) -> bool:
    timeline = Timeline(first.annotations)
    return 2 * sum(bool(timeline.about(annotation)) for annotation in second.annotations) > len(second.annotations)


def _has_phrases(tier: Tier) -> bool:
    return any(" " in value for value in tier.values)


def _are_few(values: Sequence[str]) -> bool:
    return len(values) >= 6 and 3 * len(set(values)) <= len(values) and not any(" " in value for value in values)


def _holds_names(tier: Tier) -> bool:
    is_short = all(len(value.split()) <= 3 and value[-1] not in ".?!" for value in tier.values)
    return bool(SPEAKER.fullmatch(tier.name)) and is_short


def _holds_labels(tier: Tier) -> bool:
    return kind_of(tier) == "label" or (kind_of(tier) is None and mostly_emotions(tier.values))


def _holds_codes(tier: Tier) -> bool:
    is_numbers = bool(tier.values) and all(label_number(value) is not None for value in tier.values)
    return tier.is_coded or is_numbers or _holds_labels(tier) or _holds_names(tier)


def _follows(tier: Tier, voices: Sequence[Voice]) -> bool:
    if tier.participant:
        voices = [voice for voice in voices if voice.tier.participant in (tier.participant, "")]
    owners = [v for v in voices if v.without_name(tier) or (tier.participant and v.speaker == tier.participant)]
    turns = sorted(turn for voice in owners or voices for turn in voice.tier.annotations)
    timeline, least = Timeline(turns), 0 if owners else MOSTLY
    matched = sum(any(own.likeness(turns[n]) > least for n in timeline.about(own)) for own in tier.annotations)
    return matched >= (0.5 if owners else MOSTLY) * len(tier.annotations)


def _owners(tier: Tier, voices: Sequence[Voice]) -> tuple[Sequence[Voice], list[str]]:
    """The speakers that it is about, and the words of its name without theirs."""
    if own := [voice for voice in voices if voice.tier is tier]:
        return own, [word for word in _words(tier.name) if word not in _words(own[0].speaker)] or ["label"]
    owners = [voice for voice in voices if (voice.tier.parent or voice.tier.name) == (tier.parent or tier.name)]
    owners = owners or [voice for voice in voices if tier.participant and voice.speaker == tier.participant]
    named = {voice: rest for voice in owners or voices if (rest := voice.without_name(tier))}
    if named:
        words = min(named.values(), key=len)
        return [voice for voice, rest in named.items() if rest == words], words
    words = _words(tier.name)
    if owners and len(voices) > 1 and len(words) > 1 and re.fullmatch(r"cp|\d+", words[-1]):
        words = words if "_".join(words[:-1]) in owners[0].columns else words[:-1]  # ELAN's tiers can't share a name
    return owners or voices, words


def _settle(voice: Voice, chosen: Mapping[str, str], path: Path) -> None:
    columns = voice.columns
    theirs = {name: tiers for name, tiers in columns.items() if name not in (PREDICTED, ORIGINAL)}

    def named(ours: str) -> list[str]:
        return [name for name, tiers in theirs.items() if any(is_named(t, chosen[ours], name) for t in tiers)]

    def of_kind(kind: str) -> list[str]:
        return [name for name, tiers in theirs.items() if kind_of(Tier(name, [])) == kind]

    if "label" in chosen:
        labels = named("label")
    else:
        labels = [name for name in of_kind("label") if re.fullmatch(rf"(({KINDS['label']})_?)+", name)]
        labels = labels or of_kind("label") or [name for name, tiers in theirs.items() if _holds_labels(tiers[0])]
    if len(labels) > 1:
        raise FpkdError(
            f"Can't use {path}: the label may be in the tier {' or '.join(theirs[name][0].name for name in labels)}. "
            f"Choose with --column {shlex.quote(f'label={labels[0]}')}."
        )
    speakers = named("speaker") if "speaker" in chosen else [name for name in theirs if SPEAKER.fullmatch(name)]
    texts = of_kind("text") or of_kind("words")
    if voice.has_words and voice.tier.values:  # unless those are only the turns' numbers
        texts = [name for name in texts if _has_phrases(theirs[name][0]) and not _has_phrases(voice.tier)]
    texts = [] if "text" in chosen else texts
    for name in (*of_kind("phones"), *of_kind("words"), *texts[:1], *speakers[:1]):
        columns.pop(name, None)
    for name in (
        theirs.keys() & columns.keys() & {"id", "dialogue", "speaker", "text", "audio", "video", "start", "end"}
    ):
        columns[f"{name}_tier"] = columns.pop(name)
    if "label" in theirs and labels != ["label"]:
        columns["label_tier"] = columns.pop("label")
    if labels == ["emotion"]:
        del columns["emotion"]
    for ours, names in (("label", labels), ("speaker", speakers), ("text", texts)):
        if names:
            columns[ours] = theirs[names[0]]
