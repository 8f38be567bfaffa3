"""Predictions as tiers, for ELAN and Praat: each speaker's words, and under them what was predicted."""

import itertools
import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from fpkd.core.errors import FpkdError
from fpkd.core.files import published
from fpkd.heads.predictions import PredictedTurn
from fpkd.pipeline.corpora.formats.recordings import Media, MediaFinder
from fpkd.pipeline.corpora.formats.tiers import (
    NO_WORDS,
    ORIGINAL,
    PREDICTED,
    RECORDING,
    UNKNOWN_SPEAKER,
    Annotation,
    Tier,
)

NOT_IN_XML = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


def write_eaf(turns: Sequence[PredictedTurn], out: Path) -> None:
    from pympi import Elan

    eaf = Elan.Eaf(author="fpkd")
    eaf.remove_tier("default")
    eaf.add_linguistic_type("about a turn", "Symbolic_Association", timealignable=False)
    for file in _recordings(turns):
        kind = mimetypes.guess_type(file.name)[0] or f"{Media(str(file)).column}/*"
        eaf.add_linked_file(file.as_uri(), _relative(file, out), kind)
    names: dict[tuple[str, float], str] = {}
    for tier in _tiers(turns):
        kind = "about a turn" if tier.parent else "default-lt"
        eaf.add_tier(tier.name, kind, tier.parent or None, part=tier.participant or None)
        for start, end, text in tier.annotations:
            if tier.parent:  # pympi's own call searches all turns for each, and takes the earlier of two that touch
                eaf.tiers[tier.name][1][eaf.generate_annotation_id()] = names[tier.parent, start], text, None, None
            else:
                eaf.add_annotation(tier.name, round(1000 * start), round(1000 * end), text)
                names[tier.name, start] = f"a{eaf.maxaid}"
    eaf.properties = [("lastUsedAnnotationId", eaf.maxaid)]
    with published(out) as temporary:
        eaf.to_file(temporary)


def write_textgrid(turns: Sequence[PredictedTurn], out: Path) -> None:
    from praatio import textgrid

    tiers, files = list(_tiers(turns)), _recordings(turns)
    end = max([_seconds(files[0]) if files else 0, *(own.end for tier in tiers for own in tier.annotations)]) or 1
    if files:
        share = end / len(files)
        links = [Annotation(n * share, min((n + 1) * share, end), _relative(f, out)) for n, f in enumerate(files)]
        tiers.append(Tier(RECORDING, links))
    grid = textgrid.Textgrid(0, end)
    for tier in tiers:
        entries = [own._replace(text=own.text or NO_WORDS) for own in tier.annotations]
        grid.addTier(textgrid.IntervalTier(tier.name, entries, 0, end))
    with published(out) as temporary:
        grid.save(str(temporary), "long_textgrid", includeBlankSpaces=True)


def _tiers(turns: Sequence[PredictedTurn]) -> Iterator[Tier]:
    """Annotations of one tier can't overlap, so a speaker may need several."""
    lanes: dict[str, list[list[tuple[Annotation, PredictedTurn]]]] = {}
    for turn in sorted(turns, key=lambda turn: turn.start or 0):
        start = round(turn.start or 0, 3)
        end = _seconds(Path(turn.file or "")) if turn.end is None else turn.end
        span = Annotation(start, round(max(end, start + 0.001), 3), _plain(turn.text))
        own = lanes.setdefault(_plain(turn.speaker), [])
        if (lane := next((lane for lane in own if lane[-1][0].end <= start), None)) is None:
            own.append(lane := [])
        lane.append((span, turn))

    taken = {RECORDING}
    for speaker, own in (lanes or {"": [[]]}).items():
        first = speaker or UNKNOWN_SPEAKER
        names = itertools.chain([first], (f"{first} (overlap {number})" for number in itertools.count(2)))
        for lane in own:
            taken.add(name := next(name for name in names if name not in taken))
            yield Tier(name, [span for span, _ in lane], speaker)
            for column, value_of in ((PREDICTED, attrgetter("summary")), (ORIGINAL, _original), ("label", _label)):
                values = [span._replace(text=_plain(value)) for span, turn in lane if (value := value_of(turn))]
                if values or column != "label":
                    yield Tier(f"{column}@{name}", values, speaker, name)


def _original(turn: PredictedTurn) -> str | None:
    value = turn.summary
    return f"{value} ({turn.confidence:.0%})" if value and turn.confidence is not None else value


def _label(turn: PredictedTurn) -> str | None:
    return turn.extra.get("label")


def _plain(text: str) -> str:
    return " ".join(NOT_IN_XML.sub(" ", text).split())


def _recordings(turns: Sequence[PredictedTurn]) -> list[Path]:
    """A video comes with the sound file of its name, from which ELAN draws the waveform."""
    if not (turns and turns[0].file):
        return []
    file = Path(turns[0].file).absolute()
    try:
        others = MediaFinder(None).named_like(file) if Media(str(file)).column == "video" else []
    except FpkdError:
        others = []
    return [file, *(other for other in others if Media(str(other)).column == "audio" and other.stem == file.stem)]


def _seconds(file: Path) -> float:
    from fpkd.pipeline.media.container import duration

    return duration(str(file)) or 0.0


def _relative(file: Path, out: Path) -> str:
    try:
        path = Path(os.path.relpath(file.parent.resolve() / file.name, out.parent.resolve())).as_posix()
    except ValueError:  # on another drive
        return file.as_posix()
    return path if path.startswith("../") else f"./{path}"
