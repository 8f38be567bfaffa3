"""Writing a page: where it may go, what keeps it from reaching the network, its colours and its pictures."""

import base64
import hashlib
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from fpkd.cache.folder import is_cache
from fpkd.core.errors import FpkdError
from fpkd.core.files import published
from fpkd.core.log import counted
from fpkd.heads.run import is_run

TEMPLATES = Path(__file__).with_name("templates")
SIGNATURE = '<!doctype html>\n<html lang="en" data-written-by="fpkd">\n'


# The first seven follow Okabe and Ito's palette for colour-blind readers, with grey for black. Wherever a colour
# stands, the emotion's name is beside it or in its tooltip.
USUAL = {
    "#a8adb5": ("neutral", "neu"),
    "#f0c929": ("joy", "happiness", "happy", "hap", "positive"),
    "#0072b2": ("sadness", "sad"),
    "#d55e00": ("anger", "angry", "ang", "negative"),
    "#56b4e9": ("surprise", "surprised", "sur"),
    "#009e73": ("disgust", "disgusted", "dis"),
    "#cc79a7": ("fear", "fearful", "fea"),
    "#9be0cf": ("excitement", "excited", "exc"),
    "#882255": ("frustration", "frustrated", "fru"),
    "#5b4bc4": ("calm",),
    "#7a6a1f": ("contempt",),
}

FULL_RATIO = 4  # to an even weight, at which the overlay is at its strongest; the same for every turn
YELLOW, SHADE = (0, 225, 255, 170), (0, 0, 0, 120)  # BGRA


def require_page_path(path: Path, *, faces: bool = False) -> None:
    """A page may replace an earlier page and nothing else. One with `faces` stays out of caches and runs."""
    if path.suffix.lower() != ".html":
        raise FpkdError(f"A page's name must end in .html, and {path} does not. Give --out another name.")
    if os.path.lexists(path) and not _is_page(path):
        raise FpkdError(f"{path} already exists, and is not a page that fpkd wrote. Give --out another name.")
    for folder in (path.parent.resolve() / path.name).parents if faces else ():
        if kind := "cache" if is_cache(folder) else "run" if is_run(folder) else None:
            raise FpkdError(
                f"{path} would put pictures of faces into the {kind} {folder}, which people copy and share. "
                "Give --out a place outside it."
            )


def render(template: str, path: Path, *, script: str | None = None, **values: Any) -> None:
    """`script` names the only code that the page may run. It may then play local files too."""
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src 'unsafe-inline'"
    code = (TEMPLATES / script).read_text(encoding="utf-8") if script else ""
    if code:
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'; media-src 'self' file:"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"counted": counted, "clock": clock, "number": number, "capital": capital}
    # A file's name may hold bytes that are no UTF-8.
    with published(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(SIGNATURE)
        file.writelines(environment.get_template(template).generate(policy=policy, code=code, **values))


def clock(seconds: float) -> str:
    """As `1:05` or `1:02:05`."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def capital(words: str) -> str:
    return words[:1].upper() + words[1:]


def number(value: float, decimals: int = 0) -> str:
    return f"{value:z,.{decimals}f}"


def _is_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE.encode()


def emotion_colours(classes: Sequence[str]) -> dict[str, str]:
    """Other classes take the colours that are left, and beyond those, hues a golden angle apart."""
    colours: dict[str, str] = {}
    spare = []
    for colour, names in USUAL.items():
        if name := next((name for name in classes if name.lower() in names), None):
            colours[name] = colour
        elif "neutral" not in names:  # grey would pass for neutral
            spare.append(colour)
    more = (f"hsl({step * 137.5 % 360:.0f} 55% {40 + step % 3 * 15}%)" for step in itertools.count())
    left = itertools.chain(spare, more)
    return {name: colours.get(name) or next(left) for name in classes}


def overlay(weights: Sequence[float], even: float) -> bytes:
    """A PNG with a pixel for each region: clear at the `even` weight, yellow above it, and dark below."""
    import cv2  # a page without faces needs no OpenCV

    side = math.isqrt(len(weights))
    ratios = np.clip(np.reshape(weights, (side, side)) / even, 1 / FULL_RATIO, FULL_RATIO)
    strength = np.log(ratios) / math.log(FULL_RATIO)  # from -1 to 1
    pixels = np.where(strength[..., None] > 0, YELLOW, SHADE)
    pixels[..., 3] = pixels[..., 3] * np.abs(strength)
    return cv2.imencode(".png", pixels.astype(np.uint8))[1].tobytes()


def data_url(picture: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
