"""ELAN's .eaf files."""

import re
import tempfile
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pympi import Elan

from fpkd.core.errors import FpkdError
from fpkd.pipeline.corpora.formats.entities import refuse_entities
from fpkd.pipeline.corpora.formats.tiers import Annotation, Document, Link, Tier
from fpkd.pipeline.corpora.tables import require_file
from fpkd.pipeline.limits import MAX_ANNOTATION_BYTES

SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"


def read_eaf(path: Path) -> Document:
    eaf = _parsed(path)
    spans: dict[str, tuple[float, float]] = {}
    targets = {name: own[0] for _, references, _, _ in eaf.tiers.values() for name, own in references.items()}
    for name, (aligned, _, attributes, _) in eaf.tiers.items():
        for annotation, (first, last, _, _) in aligned.items():
            if attributes.get("PARENT_REF") and eaf.timeslots.get(last, 0) is None:  # a subdivision with no time
                eaf.timeslots[last] = eaf.timeslots.get(first)
            start, end = eaf.timeslots.get(first), eaf.timeslots.get(last)
            if start is None or end is None:
                raise FpkdError(f"Can't use {path}: tier {name!r}, annotation {annotation} has no time. Align it.")
            spans[annotation] = start / 1000, end / 1000

    def span(annotation: str, tier: str) -> tuple[float, float]:
        target = annotation
        for _ in eaf.tiers:
            if target in spans:
                return spans[target]
            target = targets.get(target, "")
        raise FpkdError(f"Can't use {path}: tier {tier!r}, annotation {annotation} refers to one that is not there.")

    parents = {name: attributes.get("PARENT_REF") for name, (_, _, attributes, _) in eaf.tiers.items()}
    participants = {name: own.get("PARTICIPANT", "").strip() for name, (_, _, own, _) in eaf.tiers.items()}
    tiers = []
    for name, (aligned, references, attributes, _) in eaf.tiers.items():
        texts = {key: own[2] for key, own in aligned.items()} | {key: own[1] for key, own in references.items()}
        annotations = [Annotation(*span(key, name), " ".join(text.split())) for key, text in texts.items()]
        annotations.sort(key=lambda annotation: annotation.start)
        is_coded = "CONTROLLED_VOCABULARY_REF" in eaf.linguistic_types.get(attributes.get("LINGUISTIC_TYPE_REF"), {})
        root = _root(name, parents)
        participant = participants[name] or participants.get(root, "")
        tiers.append(Tier(name, annotations, participant, root, is_coded))
    return Document(tiers, [_link(own, path) for own in eaf.media_descriptors], eaf.adocument["AUTHOR"])


def _parsed(path: Path) -> Any:
    """pympi reads only from a path, and needs a schema's and a licence's address, which the format does not."""
    require_file(path, MAX_ANNOTATION_BYTES, "an annotation file")
    eaf = Elan.Eaf()
    eaf.remove_tier("default")
    eaf.adocument[SCHEMA] = ""
    try:
        content = re.sub(rb"<LICENSE(?=\s*/?>)", b'<LICENSE LICENSE_URL=""', path.read_bytes().lstrip())
        refuse_entities(content, path)
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "copy.eaf")).write_bytes(content)
            Elan.parse_eaf(copy, eaf, suppress_version_warning=True)
    except FpkdError:
        raise
    except KeyError as error:
        raise FpkdError(f"Can't read {path} as an ELAN file: an element lacks its attribute {error}.") from error
    except Exception as error:  # for faulty XML, pympi raises a bare one while it handles the error with the line
        cause = error.__context__ if type(error) is Exception else error
        raise FpkdError(f"Can't read {path} as an ELAN file: {cause}.") from error
    return eaf


def _root(name: str, parents: Mapping[str, str | None]) -> str:
    root = name
    for _ in parents:
        if not (parent := parents.get(root)):
            break
        root = parent
    return "" if root == name else root


def _link(descriptor: Mapping[str, str], path: Path) -> Link:
    """ELAN writes a URL with or without its escapes. One that is not a file's is only good for its name."""
    paths = []
    for url in filter(None, map(descriptor.get, ("RELATIVE_MEDIA_URL", "MEDIA_URL"))):
        url = url.replace("\\", "/")
        local = re.sub(r"^file:(//localhost|/*(?=/))?|^file:", "", url)
        if "://" in local or local.startswith("//"):
            local = local.rpartition("/")[2]
        local = re.sub(r"^/(?=[A-Za-z]:)", "", local)
        paths += [local, urllib.parse.unquote(local)]
    offset = descriptor.get("TIME_ORIGIN") or "0"
    if not re.fullmatch(r"-?\d{1,12}", offset):
        raise FpkdError(f"Can't use {path}: the media's TIME_ORIGIN {offset!r} is not whole milliseconds.")
    return Link(list(dict.fromkeys(paths)), int(offset) / 1000)
