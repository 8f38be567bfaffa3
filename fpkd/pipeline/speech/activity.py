"""Where a recording may hold speech, going by its loudness alone. Times are in ticks of 20 ms."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpkd.pipeline.inputs import SAMPLE_RATE, Sound

TICKS_A_SECOND = 50
TICK_SAMPLES = SAMPLE_RATE // TICKS_A_SECOND

FLOOR_POWER = 10 ** (-65 / 10)  # -65 dB of full scale
QUIET_POWER = 10 ** (-90 / 10)  # a little above the rounding of 16-bit sound
ABOVE_BACKGROUND = 10 ** (6 / 10)  # steady noise and hum never rise this far
BACKGROUND_TICKS = 5 * TICKS_A_SECOND  # the background is the quietest tenth of such a stretch
MIN_TICKS = TICKS_A_SECOND // 10  # less is a click
MARGIN_TICKS = TICKS_A_SECOND // 5
PAUSE_TICKS = 2 * TICKS_A_SECOND  # no turn runs across a pause this long
WINDOW_TICKS = 29 * TICKS_A_SECOND  # with its margins, a window fits Whisper's 30 s

SOFT_POWER = 10 ** (-45 / 10)  # a recording that never gets louder is soft throughout
SOFTER = 10 ** (-25 / 10)  # than the loudest tick
SOFT_ABOVE_BACKGROUND = 10 ** (12 / 10)
SYLLABLE = 10 ** (3 / 10)  # by which one rises above a phrase's median, and falls below it
MIN_SYLLABLES = 2
MIN_SOFT_TICKS = TICKS_A_SECOND // 2
RAISED_POWER = 10 ** (-25 / 10)

Levels = NDArray[np.float32]  # [..., ticks], the power of each
Activity = NDArray[np.bool_]  # [ticks]
Span = tuple[int, int]


class Segment(NamedTuple):
    span: Span
    text: str
    language: str


def levels_of(sound: NDArray[np.float32]) -> Levels:
    ticks = sound.shape[-1] // TICK_SAMPLES
    return np.asarray(sound[..., : ticks * TICK_SAMPLES].reshape(*sound.shape[:-1], ticks, TICK_SAMPLES).var(-1))


def activity(levels: Levels) -> Activity:
    if not len(levels):
        return np.zeros(0, bool)
    background = _background(levels)
    active = levels > np.maximum(FLOOR_POWER, ABOVE_BACKGROUND * background)
    for ticks in _soft_phrases(levels, background):
        active[ticks] = True
    return active


def levelled(sound: Sound) -> Sound:
    """With its soft phrases raised to an ordinary level, as Whisper passes over them beside loud ones."""
    levels = levels_of(sound)
    if not (len(levels) and (phrases := _soft_phrases(levels, _background(levels)))):
        return sound
    gains = np.ones(len(levels), np.float32)
    for ticks in phrases:
        gains[ticks[0] : ticks[-1] + 1] = max(1, np.sqrt(RAISED_POWER / levels[ticks].max()))
    smooth = np.interp(np.arange(len(sound)) / TICK_SAMPLES - 0.5, np.arange(len(gains)), gains)
    return np.asarray((sound - sound.mean()) * smooth, np.float32)


def level_changes(levels: Levels) -> list[int]:
    """A tick in each pause between a soft phrase and loud speech. Whisper times them badly in one window."""
    if not (len(levels) and (phrases := _soft_phrases(levels, _background(levels)))):
        return []
    loud, sounding = _loud(levels), np.flatnonzero(activity(levels))
    ticks = np.union1d(np.flatnonzero(loud), np.concatenate(phrases))
    cuts = []
    for change in np.flatnonzero(np.diff(loud[ticks])):
        between = sounding[(sounding >= ticks[change]) & (sounding <= ticks[change + 1])]
        if (pauses := np.diff(between)).max(initial=0) > MARGIN_TICKS:
            cuts.append(int(between[pauses.argmax()] + pauses.max() // 2))
    return cuts


def _loud(levels: Levels) -> Activity:
    return np.asarray((levels > SOFTER * levels.max()) & (levels.max() > SOFT_POWER))


def _background(levels: Levels) -> Levels:
    stretches = np.array_split(levels, max(1, len(levels) // BACKGROUND_TICKS))
    return np.repeat([np.quantile(s, 0.1) for s in stretches], [len(s) for s in stretches])


def _soft_phrases(levels: Levels, background: Levels) -> list[NDArray[np.intp]]:
    """The ticks of each stretch that is far softer than the loudest, and yet rises and falls well above the noise."""
    near_loud = np.convolve(_loud(levels), np.ones(2 * MIN_TICKS + 1))[MIN_TICKS:-MIN_TICKS] > 0
    ticks = np.flatnonzero(~near_loud & (levels > np.maximum(QUIET_POWER, SOFT_ABOVE_BACKGROUND * background)))
    runs = np.split(ticks, np.flatnonzero(np.diff(ticks) > MARGIN_TICKS) + 1)
    return [run for run in runs if len(run) >= MIN_SOFT_TICKS and _syllables(levels[run[0] : run[-1]]) >= MIN_SYLLABLES]


def _syllables(levels: Levels) -> int:
    """Counts the rises from well below the median to well above. Steady noise and an echo have none, a breath one."""
    middle = np.median(levels)
    is_high = levels[(levels > SYLLABLE * middle) | (levels < middle / SYLLABLE)] > middle
    return int((is_high[1:] & ~is_high[:-1]).sum())


def trimmed(active: Activity, first: int, stop: int) -> Span | None:
    """The span without the quiet at its ends, or None if it is all quiet."""
    ticks = first + np.flatnonzero(active[first:stop])
    if len(ticks) < MIN_TICKS:
        return None
    return max(first, int(ticks[0]) - MARGIN_TICKS), min(stop, int(ticks[-1]) + 1 + MARGIN_TICKS)


def windows(active: Activity, longest: int = WINDOW_TICKS) -> list[Span]:
    """Spans that cover the activity and that Whisper can take whole, each ending in as long a pause as there is."""
    ticks = np.flatnonzero(active)
    cuts = [0]
    for run in np.split(ticks, np.flatnonzero(np.diff(ticks) > PAUSE_TICKS) + 1) if len(ticks) else ():
        while run[-1] - run[0] >= longest:
            earliest, latest = np.searchsorted(run, [run[0] + longest // 2, run[0] + longest])
            after = earliest + 1 + int(np.diff(run[earliest : latest + 1]).argmax())
            cuts.append(int(run[after - 1] + run[after] + 1) // 2)
            run = run[after:]
        cuts.append(int(run[-1]) + 1 + MARGIN_TICKS)
    spans = (trimmed(active, first, min(stop, len(active))) for first, stop in itertools.pairwise(cuts))
    return [span for span in spans if span]
