"""Words that are said once and shown several times: in captions that scroll, grow, highlight a word or have layers."""

import itertools
import re

from fpkd.pipeline.corpora.subtitles.captions import MARKUP, VOICE, Caption

REPEATING_SHARE = 0.4  # of captions that repeat the one before, from which a file is taken to scroll or grow
TOUCHING_SECONDS = 0.1
LAYER_SHARE = 0.8  # of the longer caption's time, that two with the same words share if they are layers of one line
STAGGERED_SHARE = 0.6


def without_repeats(captions: list[Caption]) -> list[Caption]:
    """Expects them in order of time."""
    return _grown(_merged(_unrolled(captions)))


def _is_common(repeats: list[bool]) -> bool:
    return sum(repeats) >= max(2, REPEATING_SHARE * len(repeats))


def _touches(before: Caption, now: Caption) -> bool:
    return now.start - before.end <= TOUCHING_SECONDS


def _unrolled(captions: list[Caption]) -> list[Caption]:
    """Live and automatic captions scroll: each repeats the lines of the one before."""
    pairs = list(itertools.pairwise(captions))
    scrolls = any(len(now.lines) > 1 and 0 < _shared(before, now) < len(now.lines) for before, now in pairs)
    if not (scrolls and _is_common([now.lines[0] in before.lines for before, now in pairs])):
        return captions
    unrolled = [captions[0]._replace(source="")]  # their markup times words, and highlights none
    for before, now in pairs:
        if new := now.lines[_shared(before, now) :]:
            unrolled.append(now._replace(lines=new, source=""))
        elif _touches(before, now):
            unrolled[-1] = unrolled[-1]._replace(end=max(now.end, unrolled[-1].end))
        else:
            unrolled.append(now._replace(source=""))  # said again after a pause
    return unrolled


def _shared(before: Caption, now: Caption) -> int:
    most = min(len(before.lines), len(now.lines))
    return next(n for n in range(most, -1, -1) if not n or before.lines[-n:] == now.lines[:n])


def _merged(captions: list[Caption]) -> list[Caption]:
    """A line that is drawn in several layers, or once for each word that is highlighted, becomes one."""
    merged: list[Caption] = []
    latest: dict[str, tuple[int, set[str]]] = {}  # by words: their place, and the highlights that they have had
    for now in captions:
        words, highlight = "".join(now.text.split()), _highlight(now)
        if words in latest:
            place, shown = latest[words]
            before = merged[place]
            voices = {before.lines[0].voice, now.lines[0].voice} - {""}
            is_next = _touches(before, now) or bool(shown and highlight and place == len(merged) - 1)
            moves_on = is_next and bool(shown or highlight) and highlight not in shown
            if len(voices) < 2 and (moves_on or _is_layer(before, now)):
                fuller = before if before.lines[0].voice or not voices else now
                merged[place] = fuller._replace(start=before.start, end=max(before.end, now.end))
                shown.update({highlight} - {""})
                continue
        latest[words] = len(merged), {highlight} - {""}
        merged.append(now)
    return merged


def _highlight(caption: Caption) -> str:
    """Its source, if markup sets part of its words apart. Whisper underlines even a lone word."""
    source = re.sub(r"(?i)</v>|<br\s*/?>", "", VOICE.sub("", caption.source))
    is_divided = sum(bool(piece.strip()) for piece in MARKUP.split(source)) > 1
    return source if is_divided or "<u>" in source else ""


def _is_layer(before: Caption, now: Caption) -> bool:
    return min(before.end, now.end) - now.start >= LAYER_SHARE * (max(before.end, now.end) - before.start)


def _grown(captions: list[Caption]) -> list[Caption]:
    """Live captions may show a sentence again each time it gains a word."""
    grows = [
        _touches(before, now) and before.lines[0].voice == now.lines[0].voice and now.text.startswith(f"{before.text} ")
        for before, now in itertools.pairwise(captions)
    ]
    if not _is_common(grows):
        return captions
    grown = captions[:1]
    for is_longer, now in zip(grows, captions[1:], strict=True):
        grown.append(now._replace(start=grown.pop().start) if is_longer else now)
    return grown


def unstaggered(captions: list[Caption]) -> list[Caption]:
    """YouTube leaves a line on the screen while the next is said, and gives that as its end."""
    pairs = list(itertools.pairwise(captions))
    lingers = [before.start < now.start < before.end <= now.end for before, now in pairs]
    if sum(lingers) < max(2, STAGGERED_SHARE * len(pairs)):
        return captions
    cut = [this._replace(end=then.start) if this.start < then.start < this.end else this for this, then in pairs]
    return [*cut, captions[-1]]
