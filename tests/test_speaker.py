"""Choosing the face that speaks, and rejecting what is no face."""

import cv2
import numpy as np
import pytest
from support.media import ANNA, BEN, scene
from support.side_by_side import FRAMES, Trial, pictures_of, side_by_side, trials

from fpkd.core.features import Cause
from fpkd.pipeline.faces import speaker
from fpkd.pipeline.faces.blazeface import detect_faces, face_meshes
from fpkd.pipeline.faces.crops import aligned_crop, is_profile
from fpkd.pipeline.faces.speaker import STILL, SURE_SCORE, choose_speaker, face_strip, find_people
from fpkd.synthetic.portraits import draw_face

SPEECH = ["neu", "ang", "neu", "exc"] * 2  # a mouth that opens and shuts


def talking(talker, *listeners):
    """Each is (actor, x, face width)."""
    pictures = [scene(*listeners) for _ in SPEECH]
    for picture, emotion in zip(pictures, SPEECH, strict=True):
        draw_face(picture, talker[1], 100, talker[2], talker[0], emotion)
    return pictures


def chosen(pictures):
    return choose_speaker(pictures, find_people(pictures))


def read(path, count):
    with path.open("rb") as file:
        return pictures_of(file, count)


@pytest.mark.parametrize("count", [4, 8])
@pytest.mark.parametrize(("talker", "listener"), [(ANNA, BEN), (BEN, ANNA)])
@pytest.mark.parametrize(("x", "other_x"), [(105, 315), (315, 105)])
def test_the_talker_is_chosen_over_a_larger_listener(x, other_x, talker, listener, count):
    track = chosen(talking((talker, x, 65), (listener, other_x, 95))[:count])
    assert [face.centre.real for face in track.values()] == pytest.approx([x] * count, abs=15)


def test_the_talker_is_followed_around_a_longer_reaction_shot():
    reaction = [scene((BEN, 213, 85), background=60)] * 5
    pictures = talking((ANNA, 120, 70))[:2] + reaction + talking((ANNA, 300, 60))[:1]
    assert face_strip(pictures).mask.tolist() == [True] * 2 + [False] * 5 + [True]


def test_where_nobody_talks_the_larger_face_is_chosen():
    track = chosen([scene((ANNA, 105, 65), (BEN, 315, 95))] * 4)
    assert [face.centre.real for face in track.values()] == pytest.approx([315] * 4, abs=15)


def test_face_mesh_runs_only_where_it_can_change_the_choice(monkeypatch):
    crops = []
    monkeypatch.setattr(speaker, "face_meshes", lambda crop: crops.append(crop) or face_meshes(crop))
    alone = talking((ANNA, 105, 80))
    glimpse = [scene((ANNA, 105, 80), (BEN, 315, 80)), *alone[1:]]
    smaller_listener = talking((ANNA, 105, 95), (BEN, 315, 65))
    for pictures, meshes in ((alone, 0), (glimpse, 0), (smaller_listener, 8)):
        assert len(chosen(pictures)) == 8
        assert len(crops) == meshes


def test_a_turn_does_not_depend_on_the_turns_before_it():
    pictures = talking((ANNA, 105, 65), (BEN, 315, 95))
    track = chosen(pictures)
    first = speaker.mouth_movement(pictures, track)
    chosen(talking((BEN, 120, 90), (ANNA, 300, 90)))
    assert speaker.mouth_movement(pictures, track) == first > STILL


def test_a_neighbour_lends_no_mesh():
    picture = scene((ANNA, 213, 70))
    (face,) = detect_faces(picture)
    beside = face._replace(centre=face.centre + 1.1 * face.size, size=1.6 * face.size)
    assert speaker.find_mesh(picture, face) is not None
    assert face_meshes(aligned_crop(picture, beside, speaker.MESH_CROP_WIDTH))
    assert speaker.find_mesh(picture, beside) is None


@pytest.mark.parametrize("seed", [1106, 1117, 1197])
def test_an_ornament_is_no_face_though_face_mesh_fits_it(seed):
    picture = scene(background=70)
    cv2.ellipse(picture, (213, 120), (32, 42), 0, 0, 360, (150, 100, 70), -1)
    for x, y in np.random.default_rng(seed).integers(-22, 23, (7, 2)).tolist():
        cv2.circle(picture, (213 + x, 120 + y), 5, (30, 20, 20), -1)
    (face,) = detect_faces(picture)
    assert speaker.find_mesh(picture, face) is not None
    assert face_strip([picture] * 4).cause == Cause.NO_FACE


def test_the_talker_is_chosen_side_by_side(real_data):
    videos = list(trials(real_data / "javanese", step=5))
    assert len({(trial.side, trial.size) for trial in videos}) == 6
    for count in (4, 8):
        assert np.mean([trial.is_talker(chosen(trial.pictures(count))) for trial in videos]) >= 0.9


def test_a_real_head_that_moves_is_not_taken_to_talk(real_data):
    pictures = read(real_data / "faces/head-pose-face-detection-female-and-male.gif", FRAMES)
    talker = read(real_data / "javanese/clips/01-01-01_01.mp4", FRAMES)
    for columns in (slice(20, 240), slice(240, 460)):
        listener = [picture[20:185, columns] for picture in pictures]
        trial = Trial("right", "smaller", side_by_side(talker, listener, "right", "smaller"))
        assert len(find_people(trial.pictures(8))) == 2
        assert trial.is_talker(chosen(trial.pictures(8)))


def test_the_back_of_a_head_is_no_face(real_data):
    pictures = read(real_data / "faces/one-by-one-person-detection.mp4", 96)[:30]
    backs = [picture for picture in pictures if detect_faces(picture)]
    assert len(backs) >= 5
    assert face_strip(backs).cause == Cause.NO_FACE


def test_small_doubtful_profiles_are_kept(real_data):
    pictures = read(real_data / "faces/classroom.gif", 24)
    doubtful = [
        (picture, face)
        for picture in pictures
        for face in detect_faces(picture)
        if face.score < SURE_SCORE and face.size < 30 and is_profile(face)
    ]
    assert len(doubtful) >= 5
    assert all({0: face} in find_people([picture]) for picture, face in doubtful)
