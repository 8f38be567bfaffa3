"""Who speaks in a caption: telling "Anna:" and "(Anna)" from "I said:" and "(laughs)"."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fpkd.pipeline.corpora.subtitles.captions import Caption, Line

NEW_SPEAKER = re.compile(r"(?:[-\u2010-\u2015](?![-\d])|>>+)\s*")
PREFIX = re.compile(r"([^:\uff1a!?]{1,100}?)\s?(?::\s+|:$|\uff1a\s*)(.*)")
BRACKETED = re.compile(r"[(\[\uff08\u3010]((?:[^()\[\]\uff09\u3011]|\([^()]*\)){0,100})[)\]\uff09\u3011]\s*(.*)")
AFFILIATION = re.compile(r"\s*[(\[|@].*|\s[-\u2013/]\s.*")  # Anna Lee (she/her), Anna Lee | Sales
NUMBERED = re.compile(r"speaker[ _]?\d+", re.IGNORECASE)
DIARISED = re.compile(r"SPEAKER_\d+")  # WhisperX names every caption whose speaker it knows
DESCRIPTION = re.compile(
    r"(?:\[[^\[\]]*\]|[(\uff08][^()\uff08\uff09]*[)\uff09]|[\uff3b\u3010\u3014][^\uff3d\u3011\u3015]*[\uff3d\u3011\u3015]"
    r"|[\u2669-\u266c\s])*"
)
SOUND = re.compile(
    r"\b(?:(?:laugh|chuckl|giggl|sigh|gasp|groan|grunt|cough|scream|shout|whisper|sob|cheer|clap|scoff|sniff|yell)"
    r"(?:e|e?s|[bp]?ing|ter)?|applause|music|crying|singing|speaking|inaudible|crosstalk|silence|pause|noise"
    r"|(?:soft|quiet|loud|angri|sad)ly)\b|^(?:笑い?声?|拍手|音[楽乐]|掌声|ため息|웃음|박수)$",
    re.IGNORECASE,
)
PARTICLE = re.compile(
    r"(?:van|von|de[lnr]?|della|d[aiou]|d[ao]s|l[ae]|te[nr]|zu|bint?|ibn|[ae]l|y)$|(?:[ae]l-|d')[A-Z]"
)
# Words that show a prefix to be the start of a sentence, and those that do so alone.
CLAUSE = re.compile(
    r"\b(?:i|you|he|she|it|we|they|me|my|your|our|this|that|these|there|here|what|is|are|was|were|be|have|has|to|for"
    r"|but|so|if|one|two|not|like|said|says?|asked|told|thing|question|news|problem|point|step|example|follows)\b"
    r"(?![-/])|^(?:the|an?|and) ",
    re.IGNORECASE,
)
OPENER = re.compile(
    r"listen|look|note|remember|warning|well|so|ok(?:ay)?|yes|no|first|second|third|also", re.IGNORECASE
)

NAMED_SHARE = 1 / 3  # of captions that begin with a name, from which the file is taken to name every change of speaker
ALL_NAMED_SHARE = 0.8  # from which even "anna lee:" is a name


class Label(NamedTuple):
    """What may be a speaker's name at the start of a line."""

    name: str
    words: str
    is_bracketed: bool


def prefixed_name(text: str) -> str | None:
    label = _label(text)
    return label.name if label and not label.is_bracketed else None


def is_plain_name(name: str) -> bool:
    """A few words with capitals, such as "Ida van Brook (Guest)" or "Speaker 2"."""
    words = [word for word in AFFILIATION.sub("", name).split() if not PARTICLE.match(word)]
    if not 0 < len(words) <= 3 or not words[0][0].isalpha() or OPENER.fullmatch(name):
        return False
    return not any(word[0].islower() or re.search(r"[,;\"\t]", word) for word in words)


def by_speaker(captions: Sequence[Caption]) -> Iterator[list[Line]]:
    """For each caption, what each of its speakers says. Notes of sounds are left out."""
    names, names_every_change = _names(captions)
    speaker = ""
    for caption in captions:
        parts = _parts(caption.lines, names, speaker if names_every_change else "")
        speaker = parts[-1].voice
        yield [part for part in parts if not DESCRIPTION.fullmatch(part.text)]


def _label(text: str) -> Label | None:
    if (match := BRACKETED.fullmatch(text)) and not (match[2] and PREFIX.fullmatch(text) and SOUND.search(match[1])):
        words = match[2].lstrip(":\uff1a ")
        return Label(match[1].strip(), words, words == match[2])
    return Label(match[1], match[2], False) if (match := PREFIX.fullmatch(text)) else None


def _names(captions: Sequence[Caption]) -> tuple[set[tuple[str, bool]], bool]:
    """The labels that are speakers, and whether a caption without one goes on with the last speaker."""
    labels = [list(_labels(caption)) for caption in captions]
    plain = Counter((label.name, label.is_bracketed) for own in labels for label, _ in own if _is_plain(label))
    # "(Thunder) Run!" is a note, unless it comes again or most captions begin so.
    inline = [label for own in labels for label, _ in own if label.is_bracketed and label.words and _is_plain(label)]
    if len(inline) < max(2, ALL_NAMED_SHARE * len(captions)):
        plain -= Counter((label.name, True) for label in inline if plain[label.name, True] == 1)
    possible = [label for own in labels for label, leads in own if leads and _is_possible(label)]
    is_all_named = len(possible) >= max(2, ALL_NAMED_SHARE * len(captions))
    # Otter names only the first caption of each speaker's paragraph, where films name a few in capitals.
    is_transcript = (
        any(_is_plain(label) for own in labels[:1] for label, _ in own)
        and (
            sum(n for (name, _), n in plain.items() if not name.isupper()) > 1
            or any(NUMBERED.match(n) for n, _ in plain)
        )
        and not any(NEW_SPEAKER.match(line.text) for caption in captions for line in caption.lines)
    )
    if not (is_all_named or is_transcript or plain.total() >= NAMED_SHARE * len(captions)):
        return {key for key, count in plain.items() if not key[1] and (count > 1 or key[0].isupper())}, False

    names, styles = set(plain), Counter(is_bracketed for _, is_bracketed in plain.elements())
    counts = Counter(label.name for label in possible)
    for label in (label for label in possible if not _is_plain(label)):
        goes_on = label.words[:1].islower() and counts[label.name] == 1  # as a sentence does after its colon
        if len(possible) >= len(captions) > 1 or ((is_all_named or styles[label.is_bracketed] > 1) and not goes_on):
            names.add((label.name, label.is_bracketed))
    if styles[False] > styles[True]:  # a file has one way of naming, so these are notes
        names = {key for key in names if not key[1]}
    return names, not all(DIARISED.fullmatch(name) for name, _ in names)


def _labels(caption: Caption) -> Iterator[tuple[Label, bool]]:
    """With whether each leads a speaker's words, as one in the middle of a wrapped sentence does not."""
    for place, line in enumerate(caption.lines):
        words = _undashed(line.text)
        if line.voice or not (label := _label(words)):
            continue
        said = " ".join([label.words, *(_undashed(later.text) for later in caption.lines[place + 1 : place + 2])])
        if not (label.is_bracketed and DESCRIPTION.fullmatch(said)):
            yield label, not place or words != line.text or label.is_bracketed


def _is_plain(label: Label) -> bool:
    if label.is_bracketed and (SOUND.search(label.name) or (label.name.isupper() and not NUMBERED.match(label.name))):
        return False
    return is_plain_name(label.name)


def _is_possible(label: Label) -> bool:
    """People call themselves "ida brook", "Lee, Jo" or a telephone number."""
    if _is_plain(label):
        return True
    if label.is_bracketed:
        return not (label.words or SOUND.search(label.name))
    name = AFFILIATION.sub("", label.name)
    is_clause = CLAUSE.search(name) and any(word.islower() for word in name.split())
    if name.islower() and len(name.split()) <= 2 and label.words[:1].isupper():  # he wei: Hello.
        return True
    return 0 < len(name.split()) <= 6 and not (is_clause or OPENER.fullmatch(name.partition(",")[0]))


def _undashed(text: str) -> str:
    return text[match.end() :] if (match := NEW_SPEAKER.match(text)) else text


def _parts(lines: list[Line], names: set[tuple[str, bool]], speaker: str) -> list[Line]:
    """Joins each speaker's lines."""
    parts: list[Line] = []
    for place, (voice, text) in enumerate(lines):
        words = _undashed(text)
        is_new = words != text or voice != lines[max(place - 1, 0)].voice
        if not voice and (label := _label(words)) and (label.name, label.is_bracketed) in names:
            voice, words, is_new = label.name, label.words, True
        if parts and not is_new:
            parts[-1] = parts[-1]._replace(text=f"{parts[-1].text} {words}".strip())
        else:
            parts.append(Line(voice or ("" if is_new else speaker), words))
    return parts
