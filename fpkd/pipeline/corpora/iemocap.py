"""IEMOCAP (Busso et al., 2008): five sessions of acted dialogues between a woman and a man."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fpkd.cache.index import Source
from fpkd.core.errors import FpkdError
from fpkd.core.turns import Clip, Region, Split, Turn
from fpkd.pipeline.corpora.corpus import Corpus, Release, Request, folders_below, in_any_case
from fpkd.pipeline.corpora.tables import read_text

FOUR_CLASSES = {"hap": "happiness", "sad": "sadness", "neu": "neutral", "ang": "anger"}
PROTOCOLS = {
    "6-class": FOUR_CLASSES | {"exc": "excitement", "fru": "frustration"},
    "4-class": FOUR_CLASSES | {"exc": "happiness"},
}
TURNS_BY_SESSION = {"6-class": [1373, 1356, 1569, 1512, 1623], "4-class": [1085, 1023, 1151, 1031, 1241]}
SESSIONS = "12345"
TEST_SESSION = "5"
DEV_DIALOGUES = (  # those of COSMIC and TelME
    *("Ses01M_impro01", "Ses01M_script03_1", "Ses02F_impro02", "Ses02F_impro07", "Ses02M_script01_2"),
    *("Ses03F_impro01", "Ses03M_impro02", "Ses03M_impro08a", "Ses03M_script02_2", "Ses03M_script03_2"),
    *("Ses04F_impro07", "Ses04F_script02_1"),
)

# The picture is a band from y = 120 to 360 of 720 x 480, with a panel for each actor.
LEFT_PANEL: Region = (0.0, 0.25, 0.5, 0.75)
RIGHT_PANEL: Region = (0.5, 0.25, 1.0, 0.75)

DIALOGUE = re.compile(r"Ses0(?P<session>[1-5])(?P<left>[FM])_\w+")
RATING = re.compile(r"\[\s*(\d+\.?\d*)\s*-\s*(\d+\.?\d*)\s*\]\s+(\w+_[FM]\d+)\s+([a-z]{3})\b")
DIMENSIONS = ("valence", "arousal", "dominance")  # the raters' means, from 1 to 5; IEMOCAP says "activation"
SCORES = re.compile(r"\s*\[\s*([\d.]+)\s*,\s*([\d.]+)\s*,\s*([\d.]+)\s*\]")
HAPPY_VOTE = re.compile(r"^\s*C-\w+:\s*Happiness", re.MULTILINE)
TRANSCRIPT_LINE = re.compile(r"\s*(\w+_[FM]\d+)\s*\[[^\]]*\]\s*:(.*)")


class Rating(NamedTuple):
    start: float
    end: float
    code: str
    happy_votes: int
    scores: dict[str, str]


def read_iemocap(request: Request) -> Corpus:
    root, protocol = request.root, request.protocol
    label_files: dict[str, Path] = {}
    for folder in folders_below(root, depth=5):
        if folder.name.lower() == "emoevaluation":
            for path in sorted(folder.iterdir()):
                if path.suffix.lower() == ".txt" and DIALOGUE.fullmatch(path.stem):
                    label_files.setdefault(path.stem, path)
    turns = [turn for _, path in sorted(label_files.items()) for turn in _dialogue(path, protocol)]
    if not turns:
        raise FpkdError(
            f"{root} has no IEMOCAP labels (Session1/dialog/EmoEvaluation/*.txt). "
            "Give the release's folder with --root."
        )

    counts = Counter(turn.extra["session"] for turn in turns)
    found, expected = [counts[session] for session in SESSIONS], TURNS_BY_SESSION[protocol]
    deviations = [] if found == expected else [f"the sessions have {found} turns, and the benchmark's have {expected}"]
    if not {"train", "test"} <= {turn.split for turn in turns}:
        deviations.append("the benchmark's split needs Session 5 and another, so `fit` makes its own")
        turns = [dataclasses.replace(turn, split=None) for turn in turns]

    absent: dict[str, str] = {}
    if not any(turn.audio and Path(turn.audio.path).parent.is_dir() for turn in turns):
        absent["audio"] = f"{root} has no sentences/wav folders"
    if not any(turn.video and Path(turn.video.path).is_file() for turn in turns):
        absent["video"] = f"{root} has no videos in dialog/avi/DivX"
    classes = list(dict.fromkeys(PROTOCOLS[protocol].values()))
    return Corpus(Source("iemocap", str(root), classes, protocol, "session", deviations), turns, absent)


def _dialogue(label_file: Path, protocol: str) -> Iterator[Turn]:
    name, dialog = label_file.stem, label_file.parent.parent
    parts = DIALOGUE.fullmatch(name)
    assert parts
    session = parts["session"]
    split: Split = "test" if session == TEST_SESSION else "dev" if name in DEV_DIALOGUES else "train"
    sounds = in_any_case(dialog.parent, "sentences", "wav", name)
    video = str(in_any_case(dialog, "avi", "DivX", f"{name}.avi"))
    ratings = _ratings(label_file)
    transcript = read_text(in_any_case(dialog, "transcriptions", f"{name}.txt"))
    words = {line[1]: line[2].strip() for line in map(TRANSCRIPT_LINE.match, transcript.splitlines()) if line}

    for turn in _spoken_order(list(words), ratings):
        start, end, code, happy_votes, scores = ratings[turn]
        if protocol == "6-class" and code == "xxx" and happy_votes >= 2:
            code = "hap"  # this rule gives exactly the 53 turns without a majority that the benchmark includes
        if label := PROTOCOLS[protocol].get(code):
            actor = turn.rpartition("_")[2][0]
            yield Turn(
                id=turn,
                dialogue=name,
                speaker=f"Ses0{session}{actor}",
                text=words.get(turn, ""),
                audio=Clip(str(sounds / f"{turn}.wav")),
                video=Clip(video, start, end, LEFT_PANEL if actor == parts["left"] else RIGHT_PANEL),
                label=label,
                split=split,
                extra={"session": session, **scores},
            )


def _ratings(path: Path) -> dict[str, Rating]:
    ratings = {}
    for block in re.split(r"(?m)^[ \t]*(?=\[)", "\n".join(read_text(path).splitlines()))[1:]:
        if not (head := RATING.match(block)):
            raise FpkdError(f"{path}: {block.splitlines()[0]!r} should read `[START - END] TURN_NAME EMOTION`.")
        found = SCORES.match(block, head.end())
        scores = dict(zip(DIMENSIONS, found.groups(), strict=True)) if found else {}
        ratings[head[3]] = Rating(float(head[1]), float(head[2]), head[4], len(HAPPY_VOTE.findall(block)), scores)
    return ratings


def _spoken_order(transcribed: list[str], ratings: dict[str, Rating]) -> list[str]:
    """The transcript's order, which is the benchmark's. Only a turn that it lacks is placed by its time."""
    order = [turn for turn in transcribed if turn in ratings]
    for turn in sorted(ratings.keys() - set(order)):
        later = (place for place, other in enumerate(order) if ratings[other].start > ratings[turn].start)
        order.insert(next(later, len(order)), turn)
    return order


RELEASE = Release(read_iemocap, list(PROTOCOLS), ("IEMOCAP_full_release", "IEMOCAP", "iemocap"))
