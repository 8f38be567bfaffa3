"""The recordings that an annotation file or a transcript is about: by its links, or else by its name."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fpkd.cache.index import files_below
from fpkd.core.errors import FpkdError
from fpkd.core.turns import folded
from fpkd.pipeline.corpora.clips import MEDIA_SUFFIXES, SOUND_SUFFIXES, local_path
from fpkd.pipeline.corpora.formats.tiers import Link

# What may follow the recording's name: talk.en.vtt, talk.edited-1.eaf, talk_emotions.TextGrid
ADDITION = re.compile(r"\.[^.\d][^.]*$|[-_ ]+(annotat|transcri|emotion|label|predict|correct|fpkd)[a-z]*$")
LOSSLESS = (".wav", ".flac")


class Media(NamedTuple):
    path: str
    offset: float = 0.0

    @property
    def column(self) -> str:
        return "audio" if Path(self.path).suffix.lower() in SOUND_SUFFIXES.split() else "video"


class MediaFinder:
    """Looks beside a file, and then anywhere in `folder`."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._beside: dict[Path, dict[str, list[Path]]] = {}

    def find(self, file: Path, links: Sequence[Link], notices: list[str]) -> list[Media]:
        """Links that lead nowhere are kept if nothing else is found, so that they are reported as missing files."""
        links = [link for link in links if link.paths]
        found = {place: self._linked(file, link) for place, link in enumerate(links)}
        media = [Media(path, links[place].offset) for place, path in found.items() if path]
        offset = links[0].offset if links else 0.0
        media = media or [Media(str(path), offset) for path in self.named_like(file)]
        lost = [links[place] for place, path in found.items() if not path]
        if lost and media:
            names = ", ".join(Path(own.path).name for own in media)
            notices.append(f"{file} links to {lost[0].paths[0]}, which is not there. Using {names}.")
        return media or [Media(local_path(link.paths[0], str(file.parent.resolve())), link.offset) for link in lost]

    def named_like(self, file: Path) -> list[Path]:
        stems = [folded(file.stem)]
        while (shorter := ADDITION.sub("", stems[-1])) not in ("", stems[-1]):
            stems.append(shorter)
        found = next(filter(None, (self._near(file, stem) for stem in stems)), [])
        best = {Media(str(p)).column: p for p in sorted(found, key=lambda path: path.suffix.lower() in LOSSLESS)}
        return list(best.values())

    def _linked(self, file: Path, link: Link) -> str | None:
        """A copy beside the file goes before an absolute path, which may be the original's."""
        paths = [local_path(path, str(file.parent.resolve())) for path in link.paths]
        relative = [path for path, given in zip(paths, link.paths, strict=True) if not os.path.isabs(given)]
        beside = [str(file.parent.resolve() / Path(path).name) for path in paths]
        if found := next(filter(os.path.isfile, [*relative, *beside, *paths]), None):
            return found
        for path in map(Path, paths):
            if own := self._near(file, folded(path.stem), path.suffix.lower()):
                return str(own[0])
        return None

    def _near(self, file: Path, stem: str, suffix: str = "") -> list[Path]:
        """Of several with that name, those whose folders are most like the file's."""
        parent = file.parent.resolve()
        if parent not in self._beside:
            self._beside[parent] = _by_stem(parent.glob("[!.]*"))
        for known in (lambda: self._beside[parent], lambda: self._below):
            if found := [path for path in known().get(stem, []) if suffix in ("", path.suffix.lower())]:
                break
        likeness = {path: len(set(path.parent.parts) & set(parent.parts)) for path in found}
        found = [path for path in found if likeness[path] == max(likeness.values())]
        if len({path.suffix.lower() for path in found}) < len(found):
            raise FpkdError(f"Can't use {file}: its recording may be {' or '.join(map(str, found))}. Put it beside it.")
        return found

    @functools.cached_property
    def _below(self) -> dict[str, list[Path]]:
        return _by_stem(files_below(self._folder.resolve(), MEDIA_SUFFIXES) if self._folder else [])


def _by_stem(paths: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in sorted(paths):
        if path.suffix.lower() in MEDIA_SUFFIXES:
            found[folded(path.stem)].append(path)
    return found


def media_of(speaker: str, media: Sequence[Media]) -> list[Media]:
    """At most a sound and a video: the ones named after the speaker, or else the first. They share one clock."""
    name = re.compile(rf"(?<![^\W_]){re.escape(folded(speaker))}(?![^\W_])")
    ranked = sorted(media, key=lambda own: not (speaker and name.search(folded(Path(own.path).stem))))
    best = {own.column: own for own in reversed(ranked) if own.offset == ranked[0].offset}
    return list(best.values())
