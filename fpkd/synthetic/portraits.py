"""Drawn faces, plain enough to make quickly and real enough for BlazeFace."""

import itertools
from typing import NamedTuple

import cv2

from fpkd.pipeline.inputs import Picture

Colour = tuple[int, int, int]  # RGB
DARK, WHITE, LIPS = (35, 25, 25), (245, 245, 245), (140, 45, 50)


class Actor(NamedTuple):
    skin: Colour
    hair: Colour
    shirt: Colour


class Expression(NamedTuple):
    smile: float  # from -1, turned down, to 1
    mouth_open: float
    frown: float  # from -1, inner brows up, to 1
    eyes_open: float


EXPRESSIONS = {
    "hap": Expression(1.0, 0.0, 0.0, 0.9),
    "sad": Expression(-1.0, 0.0, -1.0, 0.7),
    "neu": Expression(0.0, 0.0, 0.0, 1.0),
    "ang": Expression(-0.6, 0.8, 1.0, 0.9),
    "exc": Expression(1.0, 1.0, -0.4, 1.4),
    "fru": Expression(-0.4, 0.0, 0.7, 0.7),
}


def draw_face(picture: Picture, x: float, y: float, width: float, actor: Actor, emotion: str) -> None:
    """Head and shoulders, centred on `(x, y)`. Everything below is measured in face widths."""
    look = EXPRESSIONS.get(emotion, EXPRESSIONS["neu"])

    def at(right: float, down: float) -> tuple[int, int]:
        return round(x + right * width), round(y + down * width)

    def oval(right: float, down: float, across: float, tall: float, colour: Colour) -> None:
        axes = round(across * width), round(tall * width)
        cv2.ellipse(picture, at(right, down), axes, 0, 0, 360, colour, -1, cv2.LINE_AA)

    def stroke(points: list[tuple[float, float]], colour: Colour, thickness: float) -> None:
        for start, end in itertools.pairwise(points):
            cv2.line(picture, at(*start), at(*end), colour, max(1, round(thickness * width)), cv2.LINE_AA)

    oval(0, 1.45, 1.05, 0.75, actor.shirt)
    oval(0, 0.65, 0.2, 0.25, actor.skin)
    oval(0, -0.15, 0.58, 0.64, actor.hair)
    oval(0, 0.03, 0.5, 0.62, actor.skin)
    for side in (-1, 1):
        oval(0.2 * side, -0.1, 0.11, 0.055 * look.eyes_open, WHITE)
        oval(0.2 * side, -0.1, 0.05, 0.05 * min(1, look.eyes_open), DARK)
        stroke([(0.09 * side, -0.24 + 0.05 * look.frown), (0.32 * side, -0.24 - 0.04 * look.frown)], DARK, 0.035)
    shadow = (round(0.72 * actor.skin[0]), round(0.72 * actor.skin[1]), round(0.72 * actor.skin[2]))
    stroke([(0, -0.05), (-0.06, 0.15), (0.06, 0.15)], shadow, 0.025)
    if look.mouth_open:
        oval(0, 0.37, 0.13, 0.09 * look.mouth_open, DARK)
    stroke([(0.05 * k, 0.34 + 0.08 * look.smile * (0.5 - (k / 4) ** 2)) for k in range(-4, 5)], LIPS, 0.045)
