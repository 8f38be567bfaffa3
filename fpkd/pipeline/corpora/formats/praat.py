"""Praat's TextGrids, in the long and the short form."""

import re
from pathlib import Path

from praatio.utilities import errors, textgrid_io

from fpkd.core.errors import FpkdError
from fpkd.pipeline.corpora.formats.tiers import RECORDING, Annotation, Document, Link, Tier
from fpkd.pipeline.corpora.tables import read_text, require_file
from fpkd.pipeline.limits import MAX_ANNOTATION_BYTES

# Praat itself reads only the strings and numbers, in order, and passes over the words and indices between them.
TOKEN = re.compile(r'"(?:[^"]|"")*+"?|![^\n]*|\[[^\]\n]{0,20}\]|(?<![^\s=])[-+.\d][^\s"]*')
NUMBER = re.compile(r"[-+]?(\d{1,12}\.?\d*|\.\d+)([eE](-\d{1,3}|\+?0?\d))?", re.ASCII)
NUMBERS_AN_ENTRY = {'"IntervalTier"': 2, '"TextTier"': 1}


def read_textgrid(path: Path) -> Document:
    require_file(path, MAX_ANNOTATION_BYTES, "an annotation file")
    with path.open("rb") as file:
        if file.read(12) == b"ooBinaryFile":
            raise FpkdError(f"Can't read {path}: it is in Praat's binary form. Choose Save as text file in Praat.")
    try:
        grid = textgrid_io.parseTextgridStr(_short_form(re.sub(r"\r+\n?", "\n", read_text(path)), path))
    except (errors.PraatioException, ValueError, IndexError) as error:
        raise FpkdError(f"Can't read {path} as a TextGrid: {error}.") from error
    tiers, links = [], []
    for tier in grid["tiers"]:
        own = [Annotation(float(entry[0]), float(entry[-2]), entry[-1]) for entry in tier["entries"]]
        if tier["name"] == RECORDING:
            links += [Link([annotation.text]) for annotation in own]
        else:
            tiers.append(Tier(tier["name"], sorted(own), is_coded=tier["class"] == "TextTier"))
    return Document(tiers, links)


def _short_form(text: str, path: Path) -> str:
    """Checked, with a value a line.

    praatio stops without a word where a file is cut short or has a faulty number. In the long form it also drops
    minus signs, refuses exponents, and takes words such as "item [1]" for structure.
    """
    tokens = (match for match in TOKEN.finditer(text) if match[0][0] not in "![")
    lines: list[str] = []
    tier = ""

    def take(what: str, is_valid: re.Pattern[str]) -> str:
        if not (token := next(tokens, None)):
            raise FpkdError(f"Can't read {path}: {tier}the file ends where {what} should be. It may be cut short.")
        if not is_valid.fullmatch(token[0]):
            line, found = text.count("\n", 0, token.start()) + 1, token[0].partition("\n")[0][:40]
            raise FpkdError(f"Can't read {path}: {tier}line {line} has {found} where {what} should be.")
        lines.append(" ".join(token[0].split()))
        return lines[-1]

    string, count = re.compile(r'"(?:[^"]|"")*+"'), re.compile(r"\d{1,9}", re.ASCII)
    kind = re.compile("|".join(NUMBERS_AN_ENTRY))
    take('the "ooTextFile" that begins a TextGrid', re.compile('"ooTextFile( short)?"'))
    take('"TextGrid"', re.compile('"TextGrid"'))
    lines.append("")
    for edge in ("start", "end"):
        take(f"the {edge} time", NUMBER)
    for _ in range(int(take("the number of tiers", count))):
        numbers = NUMBERS_AN_ENTRY[take("a tier's class", kind)]
        name = take("a tier's name", string)[1:-1]
        tier = f"in tier {name!r}, "
        for edge in ("start", "end"):
            lines[-1] = f"{float(take(f'the {edge} time', NUMBER)):f}"
        for _ in range(int(take("the number of intervals", count))):
            for _ in range(numbers):
                take("a time", NUMBER)
            take("a text in quotation marks", string)
    if token := next(tokens, None):
        line = text.count("\n", 0, token.start()) + 1
        raise FpkdError(f"Can't read {path}: {tier}line {line} is past the number of intervals that the file states.")
    return "\n".join(['"ooTextFile short"', *lines[1:], ""])
