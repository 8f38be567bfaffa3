"""Which of a manifest's columns is which of ours, under the names that people and other tools give them."""

import functools
import itertools
import math
import os
import re
import shlex
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import cast

from fpkd.core.errors import FpkdError, choices, require_choice
from fpkd.core.labels import EMPTY_MARKS
from fpkd.core.turns import INPUTS, Split
from fpkd.pipeline.corpora.clips import MEDIA_SUFFIXES, SOUND_SUFFIXES, is_span
from fpkd.pipeline.corpora.tables import Row, parse_seconds

COLUMNS = ("id", "dialogue", "speaker", "text", "audio", "video", "start", "end", "label", "split")
# These also stay among the other columns, as without media they may mean "chat" and "north".
MEDIA_COLUMNS = ("channel", "region")
SHEET = "sheet"  # no column, but chosen as one is
MELDS_NAMES = {"utterance": "text", "emotion": "label", "dialogueid": "dialogue"}

SPLIT_NAMES = re.compile(
    r"(?P<train>train(ing)?|trn)|(?P<dev>dev(el(op(ment)?)?)?|val(id(ation)?)?|publictest)"
    r"|(?P<test>test(ing)?|tst|privatetest)"
)
SPLIT_FLAG = re.compile(r"(?:is|in|for)?(train|test)(?:ing)?(?:set)?")  # the header of a column of yes and no
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

# Of a header in lower case, without separators.
_SECONDS = r"(time(stamp)?|t)?(in)?(s|secs?|seconds?|ssmsec|hhmmssms|(?P<ms>ms|msecs?|millis(econds?)?))?"
_FILE = r"(file)?(path|name|loc(ation)?)?"
_NUMBER = r"(id|no|num(ber)?|name|idx|index|label|code)?"
_PART = r"(utt(erance)?|seg(ment)?|turn|clip|time(stamp)?|t)?"
NAMES = {
    "id": r"u?uid|(utt|turn|clip|seg(ment)?|sample)id",
    "dialogue": rf"(dialog(ue)?|dia|conv(ersation|o)?|scene|call|meeting|chat|thread|interview){_NUMBER}",
    "speaker": rf"(speaker|spkr?|actor|talker|participant|person|character){_NUMBER}"
    r"|(subj(ect)?|client|respondent)(id|no|num(ber)?|code)|prolificp?id",
    "text": r"(utterance|sentence|transcript(ion)?|words)(text)?|(raw|clean|normali[sz]ed|utt)text",
    "audio": rf"(audio|wave?|sound|speech){_FILE}|pathto(audio|wav)",
    "video": rf"(video|mp4|movie){_FILE}|pathtovideo",
    "media": r"(file|media|clip|recording)?(file)?(path|name)|file|media|clip|recording",
    "start": rf"{_PART}(start|begin|onset|beg|from){_SECONDS}|tmin|(timecode|tc)in",
    "end": rf"{_PART}(end|stop|finish|offset|to){_SECONDS}|tmax|(timecode|tc)out",
    "duration": rf"(duration|dur|length){_SECONDS}",
    "label": r"(emotion|emo)(label|class|category|name|id)?|labels?(name|id)?|class(name|label)?"
    r"|(gold|true)(label|emotion)",
}
# These often mean something else, so they are only pointed out.
PERHAPS = {
    "dialogue": r"(session|episode|video|recording)(id)?",
    "speaker": r"subj(ect)?|user(id|name)?|author|name|who|interviewee|patient|respondent|worker(id)?|pid",
    "text": r"content|line|message|comment|caption",
    "label": r"sentiment|category|target|annotation|mood",
}

Rows = list[tuple[int, Row]]
ColumnMap = Mapping[str, str | None] | Iterable[str]  # ours to theirs, or as on the command line: OURS=THEIRS


def parse_columns(given: ColumnMap | None) -> dict[str, str]:
    """An empty THEIRS means that the manifest has no such column."""
    if isinstance(given, Mapping):
        pairs = [(ours, "=", theirs or "") for ours, theirs in given.items()]
    else:
        pairs = [option.partition("=") for option in ([given] if isinstance(given, str) else given or ())]
    chosen: dict[str, str] = {}
    for ours, equals, theirs in pairs:
        if not equals:
            raise FpkdError(f"--column takes OURS=THEIRS, such as speaker=Actor, not {ours!r}.")
        require_choice("column in --column:", ours := ours.strip().lower(), (*COLUMNS, *MEDIA_COLUMNS, SHEET))
        if chosen.setdefault(ours, theirs.strip()) != theirs.strip():
            raise FpkdError(f"--column gives {ours} twice.")
    return chosen


def split_of(cell: str) -> Split | None:
    match = SPLIT_NAMES.fullmatch(re.sub(r"(set|split|data)$", "", _plain(cell)))
    return cast(Split, match.lastgroup) if match else None


def may_mean(header: str) -> str | None:
    """Which of ours a header stands for, going by its name alone."""
    plain = _plain(header)
    if plain in COLUMNS + MEDIA_COLUMNS:
        return plain
    return next((ours for ours, names in NAMES.items() if re.fullmatch(names, plain)), None)


@functools.lru_cache(1024)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


class ColumnFinder:
    """Fills in our columns, in each row. The user's own stay as they are, and come back in the outputs."""

    def __init__(self, rows: Rows, source: str, notices: list[str], seconds_of: Callable[[str], float | None]) -> None:
        """`seconds_of` gives the length of the file that a cell names: 0 if unknown, and None if it is missing."""
        self._rows, self._source, self._notices, self._seconds_of = rows, source, notices, seconds_of
        self._headers = list(dict.fromkeys(itertools.chain.from_iterable(row for _, row in rows)))
        self.found = {header: header for header in self._headers if header in COLUMNS}  # ours to theirs
        self._told: list[str] = []

    def find(self, chosen: Mapping[str, str]) -> None:
        self._take_chosen(chosen)
        for header in self._spare():
            if (ours := MELDS_NAMES.get(_plain(header))) and ours not in chosen:
                self.found.setdefault(ours, header)
                for _, row in self._rows:
                    if header in row and ours not in row:
                        row[ours] = row.pop(header)
        self._find_media()
        for ours in ("id", "dialogue", "speaker", "text", "label"):
            self._take_only(ours, [header for header in self._named(ours) if self._suits(ours, header)])
        self._find_split()
        self._find_times()
        self._refuse_unknown_times()
        if self._told:
            self._notices.append(f"Reading {', '.join(self._told)}. Choose otherwise with --column OURS=THEIRS.")
        for ours, names in PERHAPS.items():
            for header in self._spare() if ours not in self.found else ():
                if re.fullmatch(names, _plain(header)) or may_mean(header) == ours:
                    self._notices.append(
                        f"The column {header} is not read as the {ours}. "
                        f"If it is, give --column {shlex.quote(f'{ours}={header}')}."
                    )

    def _spare(self) -> list[str]:
        return [header for header in self._headers if header not in self.found and header not in self.found.values()]

    def _named(self, ours: str) -> list[str]:
        return [header for header in self._spare() if may_mean(header) == ours and any(self._cells(header))]

    def _cells(self, header: str) -> list[str]:
        return [row.get(header, "") for _, row in self._rows]

    def _filled(self, header: str) -> list[str]:
        return [cell for cell in self._cells(header) if cell and cell.lower() not in EMPTY_MARKS]

    def _put(self, ours: str, cells: Iterable[str]) -> None:
        for (_, row), cell in zip(self._rows, cells, strict=True):
            row[ours] = cell

    def _take(self, ours: str, header: str) -> None:
        self.found[ours] = header
        self._put(ours, self._cells(header))
        self._told.append(f"{header} as {ours}")

    def _take_chosen(self, chosen: Mapping[str, str]) -> None:
        by_name, cells = {header.lower(): header for header in self._headers}, {}
        for ours, theirs in chosen.items():
            if theirs.lower() not in (*by_name, ""):
                raise FpkdError(
                    f"--column names {theirs!r}, and {self._source} has no such column. "
                    f"{choices(theirs, self._headers)}"
                )
            self.found[ours] = header = by_name.get(theirs.lower(), "")
            cells[ours] = self._cells(header)
            if ours in self._headers and header != ours:
                cells[f"{ours} (input)"] = self._cells(ours)
        for ours, own in cells.items():
            self._put(ours, own)
        for theirs in {self.found[ours] for ours in chosen} & set(COLUMNS) - chosen.keys():
            self._put(theirs, [""] * len(self._rows))  # it bears one of our names, and means another
            del self.found[theirs]

    def _take_only(self, ours: str, headers: list[str]) -> None:
        """Several will do if they say the same, as a speaker's number and name do."""
        if ours in self.found or not headers:
            return
        columns = [self._cells(header) for header in headers]
        kinds = {len(set(zip(*columns, strict=True))), *(len(set(column)) for column in columns)}
        is_same = (
            len(kinds) == 1 if ours in ("id", "dialogue", "speaker", "label") else all(c == columns[0] for c in columns)
        )
        if not is_same:
            raise FpkdError(
                f"Can't use {self._source}: the {ours} may be in the column {' or '.join(headers)}. "
                f"Choose with --column {shlex.quote(f'{ours}={headers[0]}')}."
            )
        self._take(ours, min(headers, key=lambda header: all(map(str.isdecimal, self._filled(header)))))

    def _suits(self, ours: str, header: str) -> bool:
        cells = self._filled(header)
        if ours == "id":
            return len(set(cells)) == len(self._rows)
        if ours == "text":  # and not a count of words, or the name of a transcript's file
            return not all(re.fullmatch(r"[\d.]+|\S+\.\w{3,8}", cell) for cell in cells)
        # A column named Dialog may hold the words.
        return ours != "dialogue" or statistics.mean(len(cell.split()) for cell in cells or [""]) < 5

    def _find_split(self) -> None:
        self._take_only("split", [header for header in self._spare() if self._holds_splits(header)])
        for header in self._spare():
            if "split" in self.found:
                return
            cells = [cell.lower() for cell in self._cells(header)]
            if (flag := SPLIT_FLAG.fullmatch(_plain(header))) and set(map(FLAGS.get, cells)) == {True, False}:
                self._take("split", header)
                self._put("split", ["test" if FLAGS[cell] == (flag[1] == "test") else "train" for cell in cells])
            elif (
                4 * sum(split_of(cell) == "train" for cell in cells[:1000]) > len(cells[:1000]) and len(set(cells)) > 1
            ):
                self._notices.append(
                    f"The column {header} is not read as the split. If it is, write train, dev or test in each row."
                )

    def _holds_splits(self, header: str) -> bool:
        splits = set(map(split_of, set(self._filled(header))))
        return None not in splits and (
            len(splits) > 1 or (bool(splits) and _plain(header) in ("set", "subset", "partition", "mode"))
        )

    def _find_media(self) -> None:
        candidates: dict[str, list[str]] = {"audio": [], "video": []}
        named = [*self._named("audio"), *self._named("video"), *self._named("media")]
        for header in named or filter(self._holds_recordings, self._spare()):
            cells, ours = self._filled(header), may_mean(header) or "media"
            endings = {os.path.splitext(cell)[1].lower() for cell in cells}
            if not endings or not endings <= MEDIA_SUFFIXES:
                continue
            if ours == "media" and self.found.keys() & {"audio", "video"}:
                continue
            if self.found.keys() & set(INPUTS) and all(self._seconds_of(cell) is None for cell in cells[:20]):
                self._notices.append(
                    f"The column {header} is not read, as its files are not there. Give their folder with --root."
                )
                continue
            is_sound = ours == "audio" or endings <= set(SOUND_SUFFIXES.split())
            candidates["audio" if is_sound else "video"].append(header)
        for ours, headers in candidates.items():  # a file's bare name often stands beside its path
            present = [header for header in headers if self._seconds_of(self._filled(header)[0]) is not None]
            self._take_only(ours, present or headers)

    def _holds_recordings(self, header: str) -> bool:
        """Under a name that says nothing of it, such as Raven's Begin File."""
        cell = next((row[header] for _, row in self._rows if row.get(header)), "")
        is_media = not may_mean(header) and os.path.splitext(cell)[1].lower() in MEDIA_SUFFIXES
        return is_media and self._seconds_of(cell) is not None

    def _find_times(self) -> None:
        files = [row.get("audio") or row.get("video", "") for _, row in self._rows]
        named = {ours: [] if ours in self.found else self._named(ours) for ours in ("start", "end", "duration")}
        named = {
            ours: [h for h in own if any(parse_seconds(c) is not None for c in self._filled(h))]
            for ours, own in named.items()
        }
        if not (named["start"] or "start" in self.found):  # with no onset, an offset is where a turn starts
            named["start"] = [header for header in named["end"] if _plain(header).startswith("offset")]
            named["end"] = [header for header in named["end"] if header not in named["start"]]
        if not (named["start"] or named["end"] or (named["duration"] and "start" in self.found)):
            return
        if not any(files):  # the times cut nothing, so no doubt about them is worth a refusal
            named = {ours: headers[:1] for ours, headers in named.items()}
        times = {ours: self._times(ours, headers) for ours, headers in named.items() if headers and ours != "duration"}
        if "end" not in times and "end" not in self.found and named["duration"]:
            starts = times.get("start") or self._cells("start")
            lengths = zip(
                map(parse_seconds, starts), map(parse_seconds, self._times("duration", named["duration"])), strict=True
            )
            times["end"] = ["" if length is None else f"{(start or 0) + length:.6f}" for start, length in lengths]
            named["end"] = named["duration"]
        if self._are_cut(files, times):
            headers = " and ".join(named[ours][0] for ours in times)
            self._notices.append(
                f"Not cutting by {headers}: each row has a file of its own, and the times lie past those files' ends."
            )
            return
        if not any(files):
            spans = list(map(is_span, *(times.get(ours) or self._cells(ours) for ours in ("start", "end"))))
            if 2 * sum(spans) <= len(spans):
                return
            times = {o: [c if fits else "" for c, fits in zip(own, spans, strict=True)] for o, own in times.items()}
        for ours, cells in times.items():
            self._take_only(ours, named[ours][:1])
            self._put(ours, cells)

    def _refuse_unknown_times(self) -> None:
        """Rows that share a file would each get all of it. Two neighbouring columns of numbers may be its times."""
        files = [row.get("audio") or row.get("video", "") for _, row in self._rows]
        file, count = max(Counter(filter(None, files)).items(), key=lambda item: item[1], default=("", 0))
        if count < 2 or self.found.keys() & {"start", "end"}:
            return
        rows = [row for (_, row), own in zip(self._rows, files, strict=True) if own == file]
        for first, second in itertools.pairwise(self._spare()):
            times = [(parse_seconds(row.get(first, "")), parse_seconds(row.get(second, ""))) for row in rows]
            spans = sorted((start, end) for start, end in times if start is not None and end and start < end)
            if len(spans) == count and all(a[0] < b[0] for a, b in itertools.pairwise(spans)):
                options = shlex.join(["--column", f"start={first}", "--column", f"end={second}"])
                raise FpkdError(
                    f"Can't use {self._source}: {count:,} rows share {file}, and {first} and {second} may be their "
                    f"times. If they are, in seconds, give {options}. "
                    "If each row is the whole file, give --column start=."
                )

    def _times(self, ours: str, headers: list[str]) -> list[str]:
        """In seconds."""
        columns = []
        for header in headers:
            unit = re.fullmatch(NAMES[may_mean(header) or ours], _plain(header))
            cells = self._cells(header)
            if unit and unit["ms"]:
                cells = [cell if (time := parse_seconds(cell)) is None else f"{time / 1000:.6f}" for cell in cells]
            columns.append(cells)
        if any(list(map(parse_seconds, column)) != list(map(parse_seconds, columns[0])) for column in columns):
            self._take_only(ours, headers)
        return columns[0]

    def _are_cut(self, files: list[str], times: Mapping[str, list[str]]) -> bool:
        """As in MELD's tables, whose times are places in the episode that each clip was cut from."""
        if len(files) < 2 or len(set(files) - {""}) < sum(map(bool, files)) or "start" not in times:
            return False
        starts = zip(files[:50], map(parse_seconds, times["start"]), strict=False)
        return any((start or 0) >= (self._seconds_of(file) or math.inf) for file, start in starts if file)
