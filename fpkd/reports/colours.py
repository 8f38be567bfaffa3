"""One colour for each emotion, the same on every page and under each corpus's name for it."""

import itertools
from collections.abc import Sequence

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
