import importlib.util
import platform
import sys
import tomllib

import cv2
import numpy as np
import pytest
from packaging.requirements import Requirement
from support.media import ANNA, BEN, scene

from fpkd import FpkdError
from fpkd.cache.memo import FileMemo
from fpkd.core.features import Cause
from fpkd.core.turns import Clip
from fpkd.pipeline.corpora.corpus import Request
from fpkd.pipeline.corpora.iemocap import read_iemocap
from fpkd.pipeline.faces.blazeface import detect_faces, require_face_support
from fpkd.pipeline.faces.speaker import choose_speaker, face_strip, find_people
from fpkd.pipeline.media.frames import read_frames
from fpkd.pipeline.workers.decoder import decode
from fpkd.pipeline.workers.decoding import Job
from fpkd.synthetic.iemocap import HAIR


def is_fair_haired(crop):
    """Anna and IEMOCAP's generated women are."""
    return (np.abs(crop.astype(int) - HAIR["F"]).max(2) < 25).mean() > 0.03


def test_the_iemocap_crop_holds_the_speaker_and_not_the_partner(iemocap_tree):
    turns = read_iemocap(Request(iemocap_tree[0], "6-class", "matching", FileMemo(None))).turns
    for path in {turn.video.path for turn in turns}:
        clips = {turn.id: turn.video for turn in turns if turn.video.path == path}
        for name, strip in decode(Job(path, clips, 3)):
            assert [is_fair_haired(crop) for crop in strip.crops] == [name[-4] == "F"] * 3, name
            assert strip.mask.all()
            assert len(detect_faces(np.pad(strip.crops[0], ((99, 99), (99, 99), (0, 0))))) == 1


def test_one_person_is_followed_though_another_is_larger_for_a_while():
    strip = face_strip([scene((ANNA, 100, 70), *([(BEN, 310, 95)] if frame in (2, 3) else [])) for frame in range(6)])
    assert [is_fair_haired(crop) for crop in strip.crops] == [True] * 6


def test_a_person_is_found_again_after_a_cut_and_absent_in_between():
    anna, ben, anna_again = scene((ANNA, 120, 70)), scene((BEN, 120, 75), background=60), scene((ANNA, 300, 60))
    strip = face_strip([anna, anna, ben, ben, anna_again, None, anna_again])
    assert strip.mask.tolist() == [True, True, False, False, True, False, True]
    assert all(is_fair_haired(crop) for crop in strip.crops[strip.mask])
    assert not strip.crops[~strip.mask].any()


@pytest.mark.parametrize("degrees", [-20, 20])
def test_a_tilted_face_is_levelled(degrees):
    """Eq. 7."""
    tilted = cv2.warpAffine(scene((ANNA, 213, 90)), cv2.getRotationMatrix2D((213, 100), degrees, 1), (426, 240))
    (crop,) = face_strip([tilted]).crops
    rows, columns = np.nonzero(crop.min(2) > 225)  # the whites of the eyes
    slope = np.polyfit(columns, rows, 1)[0]
    assert abs(np.degrees(np.arctan(slope))) < 7
    assert columns.mean() == pytest.approx(112, abs=15)


def test_no_face():
    assert face_strip([scene()] * 3).cause == Cause.NO_FACE


def test_real_faces(real_data):
    with (real_data / "faces/head-pose-face-detection-female-and-male.gif").open("rb") as file:
        ((_, pictures),) = read_frames(file, {"": Clip("")}, 8)
    faces = [detect_faces(picture) for picture in pictures]
    assert sum(len(found) == 2 for found in faces) >= 6
    track = choose_speaker(pictures, find_people(pictures))
    assert len(track) >= 7
    assert len({face.centre.real < 240 for face in track.values()}) == 1

    bottles = str(real_data / "faces/bottle-detection.mp4")
    assert dict(decode(Job(bottles, {"": Clip(bottles, 0, 5)}, 8)))[""].cause == Cause.NO_FACE


def test_require_face_support_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(FpkdError, match=r"(?s)With root: apt-get install libgl1.*Without: conda"):
        require_face_support()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(FpkdError, match=r"(?s)Python 3\.11 and 3\.12.*--modalities text,audio"):
        require_face_support()
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(FpkdError, match=r"x86-64 Linux and Windows\. This is Python \S+ on aarch64"):
        require_face_support()


@pytest.mark.parametrize(
    ("python", "system", "machine", "has_wheel"),
    [
        ("3.11", "linux", "x86_64", True),
        ("3.12", "darwin", "arm64", True),
        ("3.12", "win32", "AMD64", True),
        ("3.13", "linux", "x86_64", False),
        ("3.13", "darwin", "arm64", False),
        ("3.12", "linux", "aarch64", False),
        ("3.12", "linux", "ppc64le", False),
        ("3.12", "win32", "ARM64", False),
    ],
)
def test_mediapipe_is_required_only_where_it_has_a_wheel(pytestconfig, python, system, machine, has_wheel):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    (marker,) = (needed.marker for needed in map(Requirement, project["dependencies"]) if needed.name == "mediapipe")
    assert marker.evaluate({"python_version": python, "sys_platform": system, "platform_machine": machine}) == has_wheel
