"""ELAN files and TextGrids, read as manifests and written with predictions."""

import functools
import shutil
from pathlib import Path

import pytest
import rustling
import soundfile
from support.annotations import write_eaf, write_textgrid
from support.caches import read_csv
from support.media import hum

import fpkd
from fpkd import FpkdError
from fpkd.pipeline.corpora.manifest import read_manifest
from fpkd.pipeline.limits import MAX_ANNOTATION_BYTES

ANNA = [(0.00001, 2, 'I got "the" job, item [1]!'), (3, 4, "Zoë knows.")]
BEN = [(0.5, 1, "Oh no."), (2, 3, "You're leaving?")]
SPOKEN = [("Anna", ANNA[0][2]), ("Ben", "Oh no."), ("Ben", "You're leaving?"), ("Anna", "Zoë knows.")]
LABELS = ["joy", None, "sadness", "anger"]
WRITERS = {
    "eaf": lambda tiers, name="talk": write_eaf(f"{name}.eaf", tiers),
    "long": lambda tiers, name="talk": write_textgrid(f"{name}.TextGrid", tiers),
    "short": lambda tiers, name="talk": write_textgrid(f"{name}.TextGrid", tiers, short=True, encoding="utf-16"),
}


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


@pytest.fixture(scope="module")
def predictor(trained):
    with fpkd.Predictor(trained[0]) as loaded:
        yield loaded


def on(turns, *values):
    return [(start, end, value) for (start, end, _), value in zip(turns, values, strict=True) if value]


def sound(path, seconds=5):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, hum(seconds), 16000)
    return str(Path(path).resolve())


def read(path, **options):
    return read_manifest(Path(path), **options).turns


def labels(path, **options):
    return [turn.label for turn in read(path, **options)]


@pytest.mark.parametrize(
    ("speech", "further"), [("{}", "{0}-{1}"), ("tx@{}", "{1}@{0}"), ("{}_utterance", "{0}_{1}"), ("{}", "{1} ({0})")]
)
def test_each_speakers_tiers_fill_the_same_columns(write, speech, further):
    path, tiers = sound("talk.wav"), {speech.format("Anna"): ANNA, speech.format("Ben"): BEN}
    tiers |= {further.format("Anna", "Emotion"): on(ANNA, "joy", "anger")}
    tiers |= {further.format("Ben", "Emotion"): on(BEN, "", "sadness")}
    tiers |= {further.format("Anna", "Valence"): [(0, 0.5, "1"), (0.5, 2, "5"), (3, 4, "-0.5")]}
    tiers |= {further.format("Ben", "Valence"): on(BEN, "2", "")}
    tiers |= {further.format("Ben", "stance"): on(BEN, "against it", "asks")}
    turns = read(write(tiers))
    assert [(turn.speaker, turn.text) for turn in turns] == SPOKEN
    assert [turn.label for turn in turns] == LABELS
    assert [turn.extra["valence"] for turn in turns][1:] == ["2", "", "-0.5"]
    assert float(turns[0].extra["valence"]) == pytest.approx(4, abs=0.001)
    assert turns[2].extra == {"valence": "", "stance": "asks"}
    assert (turns[2].audio.path, turns[2].audio.start, turns[2].audio.end) == (path, 2, 3)


def test_one_tier_labels_everybody_and_passes_over_an_interjection(write):
    shared = [(0.1, 1.9, "joy"), (2.05, 3.1, "sadness"), (3.1, 4, "anger"), (4.5, 5, "fear")]
    corpus = read_manifest(write({"Anna": ANNA, "Ben": BEN, "Stimmung": shared}))
    assert [turn.label for turn in corpus.turns] == LABELS
    assert any("'Stimmung' has 1 label on no turn, the first at 4.5 s" in notice for notice in corpus.notices)


def test_points_label_the_turns_that_they_lie_in():
    points = [(1.5, "joy"), (2.5, "sadness"), (3.5, "anger")]
    assert labels(write_textgrid("talk.TextGrid", {"Anna": ANNA, "Ben": BEN, "emotion": points})) == LABELS


def test_dependent_tiers_go_with_their_parents():
    tiers = {"ref1": on(ANNA, "1", "2"), "ref2": on(BEN, "3", "4"), "tx": ANNA, "tx-cp": BEN}
    tiers |= {"affect": on(ANNA, "joy", "anger"), "affect2": on(BEN, "", "sadness")}
    parents = {"tx": "ref1", "tx-cp": "ref2", "affect": "tx", "affect2": "tx-cp"}
    participants = {"ref1": "Anna", "ref2": "Ben"}
    turns = read(write_eaf("talk.eaf", tiers, parents=parents, participants=participants, head="<LICENSE/>"))
    assert [(turn.speaker, turn.text) for turn in turns] == SPOKEN
    assert [turn.label for turn in turns] == LABELS
    assert turns[2].extra == {"affect": "sadness", "start": "2", "end": "3"}
    assert [(turn.speaker, turn.label) for turn in read("talk.eaf", columns="text=tx-cp")] == [
        ("Ben", None),
        ("Ben", "sadness"),
    ]


def test_a_speaker_who_is_left_out_labels_nobody(write):
    path = write({"Val": ANNA, "Dom": BEN, "Val-emotion": on(ANNA, "joy", "anger")})
    assert labels(path) == ["joy", None, None, "anger"]
    assert labels(path, columns="text=Dom") == [None, None]
    with pytest.raises(FpkdError, match="the words may be in the tier sentences or phrases"):
        read(write({"sentences": ANNA, "phrases": ANNA}))


def test_a_tier_may_name_the_speakers_and_words_are_joined(write):
    who = {"speaker": on(ANNA, "Anna", "Ben"), "emotion": on(ANNA, "joy", "anger")}
    turns = read(write({"text": ANNA, **who}))
    assert [(turn.speaker, turn.label) for turn in turns] == [("Anna", "joy"), ("Ben", "anger")]
    words = {"words": [(0, 1, "so"), (1, 2, "good"), (2, 3, "sil"), (3, 4, "no")], "phones": [(0, 1, "s")]}
    assert [(turn.text, turn.extra["end"]) for turn in read(write(words))] == [("so good", "2"), ("no", "4")]
    assert [(turn.speaker, turn.text) for turn in read(write(words | who))] == [("Anna", "so good"), ("Ben", "no")]


def test_speakers_tiers_may_hold_labels_alone(write):
    sound("talk.wav")
    turns = read(write({"Anna": on(ANNA, "joy", "anger"), "Ben": on(BEN, "", "sadness")}))
    assert [(t.speaker, t.text, t.label) for t in turns] == [
        ("Anna", "", "joy"),
        ("Ben", "", "sadness"),
        ("Anna", "", "anger"),
    ]


def test_what_is_ambiguous_is_refused_until_a_tier_is_named(write):
    path = write({"Anna": ANNA, "emotion Jo": on(ANNA, "joy", "joy"), "emotion Al": on(ANNA, "awe", "fear")})
    with pytest.raises(FpkdError, match=r"may be in the tier emotion Jo or emotion Al. Choose with --column label="):
        read(path)
    assert labels(path, columns="label=emotion Al") == ["awe", "fear"]
    with pytest.raises(FpkdError, match=r"has no such tier. Its tiers are: Anna, emotion Jo"):
        read(path, columns="label=mood")
    path = write({"Anna": ANNA, "head": [(n / 2, n / 2 + 0.1, "nod") for n in range(8)]})
    with pytest.raises(FpkdError, match=r"'head' repeats a few words.*--column text=Anna"):
        read(path)
    assert [turn.extra["head"] for turn in read(path, columns="text=Anna")] == ["nod", "nod"]


@pytest.mark.parametrize(
    ("link", "place"),
    [
        ('MEDIA_URL="file:///gone/x.wav" RELATIVE_MEDIA_URL="../sound/a%20b.wav"', "sound/a b.wav"),
        ('MEDIA_URL="file:///C:/Users/Jo/a b.wav"', "notes/a b.wav"),
        ('MEDIA_URL="file://{}/sound/a.wav"', "sound/a.wav"),
        ('MEDIA_URL="file:///gone/x.wav"', "notes/talk.flac"),
    ],
)
def test_media_is_found_by_its_link_or_beside_the_file(link, place):
    path = sound(place, 6)
    clip = read(write_eaf("notes/talk.eaf", {"Ben": BEN}, links=[f'{link.format(Path.cwd())} TIME_ORIGIN="1500"']))[
        0
    ].audio
    assert (clip.path, clip.start, clip.end) == (path, 2, 2.5)


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("eaf", "<ANNOTATION_DOC", '<!DOCTYPE a [<!ENTITY b "c">]><ANNOTATION_DOC', "entities, and those are never"),
        ("eaf", "</TIME_ORDER>", "", "mismatched tag: line"),
        ("eaf", ' TIME_VALUE="500"', "", "tier 'Ben', annotation a1 has no time"),
        ("eaf", '"3000"', '"9000"', "tier 'Ben' at 2 s: this turn ends at 9 s, past the end"),
        ("long", "xmin = 2 ", "xmin = 2,5 ", "in tier 'Ben', line 28 has 2,5 where a time should be"),
        ("long", "intervals: size = 4", "intervals: size = 5", "in tier 'Ben', the file ends where a time should be"),
        ("long", "intervals: size = 4", "intervals: size = 3", "line 28 is past the number of intervals"),
        ("long", '"TextGrid"', '"Pitch"', 'line 2 has "Pitch" where "TextGrid" should be'),
    ],
)
def test_faults_are_named_with_their_place(kind, old, new, message):
    sound("talk.wav")
    path = WRITERS[kind]({"Ben": BEN})
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(FpkdError, match=f"(?s){path}.*{message}"):
        read(path)


@pytest.mark.parametrize("name", ["big.eaf", "big.TextGrid"])
def test_a_file_past_the_limit_is_refused_unread(name):
    with open(name, "wb") as file:
        file.truncate(MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(FpkdError, match="may have up to 64 MB"):
        read(name)


def independent_reading(path):
    if path.suffix == ".eaf":
        tiers = rustling.read_elan(str(path)).tiers()[0].values()
        return {t.id: [(a.start_time / 1000, a.end_time / 1000, a.value) for a in t.annotations] for t in tiers}
    tiers = rustling.read_textgrid(str(path)).tiers()[0]
    return {tier.name: [(i.xmin, i.xmax, i.text) for i in tier.intervals if i.text] for tier in tiers}


@pytest.mark.parametrize("kind", ["eaf", "long"])
def test_a_folder_of_annotations_goes_through_extract_fit_and_predict(kind, tiny_paper):
    for number, split in enumerate(["train", "train", "dev", "test"]):
        soundfile.write(sound(f"study/wav/s{number}.wav"), hum(4, seed=number), 16000)
        tiers = {"Anna": ANNA, "Ben": BEN, "emotion": [*on(ANNA[:1], "joy"), *on(BEN[1:], "anger"), (3, 4, "joy")]}
        path = WRITERS[kind](tiers, f"study/{split}/s{number}")
    where = {"encoders": tiny_paper, "cache": "study/cache", "quiet": True}
    result = fpkd.extract("study", **where)
    assert (result.dataset, result.encoded) == ("study", {"text": 16, "audio": 16})
    fit = functools.partial(fpkd.fit, dataset="study", seeds=1, epochs=1, width=16, **where)
    out = Path("out").with_suffix(path.suffix)
    with fpkd.Predictor(fit(out="study/run").run) as predictor:
        turns = predictor.predict(path, root="study", out=out).turns
        sound("study/new.wav", 1)
        Path("study/bad.eaf").write_text("<")
        whole = predictor.predict("study", transcribe=False)
    everything = whole.turns
    assert list(whole.failed) == ["bad.eaf"]
    Path("study/bad.eaf").unlink()
    assert [turn.dialogue for turn in everything[-2:]] == [f"train/s1{path.suffix}", "new.wav"]
    assert len(everything) == 17

    tiers = independent_reading(out)
    assert tiers["Ben"] == BEN
    assert tiers["fpkd emotion@Ben"] == on(BEN, turns[1].emotion, turns[2].emotion)
    assert [(t.speaker, t.text, t.label) for t in read(out)] == [
        (t.speaker, t.text, t.extra.get("label")) for t in turns
    ]
    assert read(out)[0].audio.path == turns[0].file
    shutil.copy(path, path.with_stem("s9"))
    with pytest.raises(FpkdError, match="study has changed since"):
        fit()


@pytest.mark.parametrize("out", [Path("out.eaf"), Path("out.TextGrid")])
def test_only_corrected_predictions_are_labels_and_nothing_of_a_users_is_lost(predictor, out):
    spoken = [("", 0, 2, "One <b> & \x07two."), ("", 1, 3, "Three."), ("Mood", 3, 3, "Four.")]
    rows = [dict(zip(("speaker", "start", "end", "text"), turn, strict=True)) for turn in spoken]
    guess = predictor.predict(rows, out=out).turns[0].emotion
    assert independent_reading(out)["unknown speaker (overlap 2)"] == [(1, 3, "Three.")]
    assert [(turn.speaker, turn.label, turn.extra.keys()) for turn in read(out)] == [
        (speaker, None, {"start", "end"}) for speaker, *_ in spoken
    ]
    assert all(labels(out, columns="label=fpkd emotion"))

    out.write_text(corrected := out.read_text().replace(guess, "awe", 1))
    assert labels(out) == ["awe", None, None]
    for old, new, expected in (("fpkd emotion@", "emotion@", "awe"), ("fpkd original@", "notes@", None)):
        (other := out.with_stem("other")).write_text(corrected.replace(old, new))
        assert labels(other) == [expected, None, None]
    predictor.predict(rows, out=out)
    assert out.with_stem("out.edited-1").read_text() == corrected

    own = WRITERS["eaf" if out.suffix == ".eaf" else "short"]({"Anna": ANNA})
    with pytest.raises(FpkdError, match="Choose another --out"):
        predictor.predict(rows, out=own)
    with pytest.raises(FpkdError, match="is for the turns of one recording"):
        predictor.predict(["Hi."], out=out)


def test_a_recording_is_cut_by_the_annotations_beside_it(predictor):
    sound("talk.wav")
    write_eaf("talk.eaf", {"Anna": ANNA, "Ben": BEN, "emotion": on(ANNA, "joy", "anger")})
    turns = predictor.predict("talk.wav", out="talk.predicted.eaf").turns
    assert [(turn.speaker, turn.text) for turn in turns] == SPOKEN
    assert labels(".") == ["joy", None, None, "anger"]


@pytest.mark.parametrize("header", ["text,start,end", "text,Start Time,End Time"])
def test_a_table_without_media_keeps_its_times(predictor, header):
    Path("m.csv").write_text(f"{header}\nHello.,0,1.5\nBye.,0:02,0:03\n")
    predictor.predict("m.csv", out="out.csv")
    assert [(row["start"], row["end"]) for row in read_csv(Path("out.csv"))] == [("0.0", "1.5"), ("2.0", "3.0")]


@pytest.mark.parametrize(("separator", "encoding"), [(";", "utf-8"), (",", "utf-8-sig"), ("\t", "utf-16")])
def test_predictions_that_a_spreadsheet_saved_again_are_kept(predictor, separator, encoding):
    predictor.predict(["Hi."], out=(out := Path("old.csv")))
    out.write_text(out.read_text().replace(",", separator), encoding)
    saved = out.read_bytes()
    predictor.predict(["Hi."], out=out)
    assert Path("old.edited-1.csv").read_bytes() == saved
