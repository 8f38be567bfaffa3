"""A first look at a recording: what it has, how long it is, and how loud it is when."""

from typing import BinaryIO

import numpy as np

from fpkd.core.features import Absent, Cause
from fpkd.pipeline.inputs import Survey
from fpkd.pipeline.media.channels import ChannelBalance, heard
from fpkd.pipeline.media.container import counted_seconds, cut_short, open_container, stated_seconds
from fpkd.pipeline.media.frames import NO_PICTURE, picture_stream
from fpkd.pipeline.media.headers import share_present
from fpkd.pipeline.media.sound import Track, stretches
from fpkd.pipeline.speech.activity import TICKS_A_SECOND, levels_of


def survey(file: BinaryIO) -> Survey | Absent:
    with open_container(file) as container:
        has_picture, stated = picture_stream(container) != NO_PICTURE, stated_seconds(container)
    with Track(file, balance := ChannelBalance()) as track:
        if lack := track.lack:
            nothing = Absent(lack.cause, "it has no sound and no picture") if lack.cause is Cause.NO_STREAM else lack
            return _silent_film(file) if has_picture else nothing
        channels = [None, 1, 2] if track.channels == 2 else [None]
        sounds = (np.stack([heard(blocks, channel) for channel in channels]) for blocks in stretches(track.blocks))
        levels = np.concatenate([levels_of(sound) for sound in sounds], axis=1)
        seconds = levels.shape[1] / TICKS_A_SECOND
        damage = track.cut_short(seconds)
    if has_picture:
        seconds = max(seconds, stated if stated and abs(stated - seconds) < 1 else counted_seconds(file))
    return Survey(seconds, has_picture, levels, balance.is_separate, damage)


def _silent_film(file: BinaryIO) -> Survey:
    seconds, share = counted_seconds(file), share_present(file)
    with open_container(file) as container:
        picture = picture_stream(container)
        damage = None if isinstance(picture, Absent) else cut_short(picture, seconds, share)
    return Survey(seconds, True, np.zeros((0, 0), np.float32), False, damage)
