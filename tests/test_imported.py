"""Features from elsewhere: reading them, keeping them current, and what a head makes of them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support.caches import CLASSES, make, read_csv
from support.calls import contents, edit
from support.commands import Ran
from support.runs import write_manifest

import fpkd
from fpkd import FpkdError

TURNS = 120
IDS = [f"t{n}" for n in range(TURNS)]
LABELS = np.arange(TURNS) % 3
# Hertz, a ratio, an energy past float16's range, and a jitter below it.
UNITS, OFFSETS = np.array([30, 0.01, 1e7, 1e-9]), np.array([200, 0.5, 1e9, 0])
VALUES = (np.eye(4)[LABELS] + np.random.default_rng(0).normal(0, 0.15, (TURNS, 4))) * UNITS + OFFSETS
COLUMNS = ["f0", "ratio", "energy", "jitter"]
QUICK = {"seeds": 1, "width": 32, "quiet": True}


@pytest.fixture(autouse=True)
def manifest(own_folder):
    rows = [{"id": name, "speaker": f"s{n % 10}", "label": CLASSES[LABELS[n]]} for n, name in enumerate(IDS)]
    return write_manifest(Path("turns.csv"), rows)


def table(path="voice.csv", values=VALUES, ids=IDS, columns=COLUMNS, separator=","):
    lines = [["id", *columns], *([name, *map(str, row)] for name, row in zip(ids, values.tolist(), strict=True))]
    Path(path).write_text("\n".join(separator.join(line) for line in lines) + "\n")
    return path


def folder(arrays):
    for name, array in arrays.items():
        Path("arrays", name).parent.mkdir(exist_ok=True)
        np.save(f"arrays/{name}.npy", array)
    return "arrays"


def npz(**arrays):
    np.savez("voice.npz", **arrays)
    return "voice.npz"


def extract(**features):
    return fpkd.extract("turns.csv", name="turns", features=features, quiet=True)


def stored(modality="voice"):
    return fpkd.open_cache().features(modality).values


def decimal_commas():
    Path(table(separator=";")).write_text(Path("voice.csv").read_text().replace(".", ","), encoding="utf-8-sig")
    return "voice.csv"


def json_lines():
    rows = (
        {"id": name, **dict(zip(COLUMNS, row, strict=True))} for name, row in zip(IDS, VALUES.tolist(), strict=True)
    )
    Path("voice.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "voice.jsonl"


def opensmile(key, form, times, separator):
    values = np.c_[np.zeros((TURNS, 2)), VALUES]
    path = Path(table(values=values, ids=map(form.format, IDS), columns=[*times, *COLUMNS], separator=separator))
    path.write_text(path.read_text().replace("id", key, 1))
    return path


FORMS = {
    "table": lambda: table(values=VALUES[::-1], ids=IDS[::-1]),
    "decimal commas": decimal_commas,
    "pandas' index": lambda: table(values=np.c_[range(TURNS), VALUES], columns=["Unnamed: 0", *COLUMNS]),
    "openSMILE's command": lambda: opensmile("name", "'{}'", ["frameIndex", "frameTime"], ";"),
    "openSMILE in Python": lambda: opensmile("file", "clips/{}.wav", ["start", "end"], ","),
    "json lines": json_lines,
    "npz": lambda: npz(id=np.array(IDS[::-1], "S"), values=VALUES[::-1]),
    "folder": lambda: folder(dict(zip(IDS, VALUES, strict=True)) | {"._t0": np.zeros(1)}),
    "pair": lambda: (IDS, VALUES),
    "loaded npz": lambda: np.load(npz(id=IDS, values=VALUES)),
    "by id": lambda: dict(zip(IDS, VALUES.tolist(), strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows_by_id(form):
    assert extract(voice=FORMS[form]()).encoded == {"voice": TURNS}
    np.testing.assert_array_equal(stored(), VALUES.astype(np.float32))


def test_the_commands_import_fit_and_predict_without_an_encoder():
    ran = Ran("extract", "--dataset", "turns.csv", "--features", f"eGeMAPS={table()}", "--features", "b=voice.csv")
    assert not ran.imported & {"torch", "transformers"}
    fitted = Ran("fit", "--modalities", "egemaps", "--seeds", 1, "--json").json
    assert fitted["test"]["weighted_f1"] > 95
    table("new.csv", VALUES[:, ::-1], columns=COLUMNS[::-1])
    turns = Ran("predict", fitted["run"], "turns.csv", "--features", "egemaps=new.csv", "--json").json["turns"]
    found = {turn["id"]: turn["probabilities"]["joy"] for turn in turns}
    tested = [row for row in read_csv(Path(fitted["run"], "predictions.csv")) if row["split"] == "test"]
    assert [found[row["id"]] for row in tested] == pytest.approx([float(row["p_joy"]) for row in tested], abs=1e-5)


@pytest.mark.parametrize("column", range(4))
def test_a_column_counts_whatever_its_scale(column):
    values = np.random.default_rng(1).normal(0, 0.15, (TURNS, 4))
    values[:, column] += LABELS
    extract(voice=(IDS, np.c_[values * UNITS + OFFSETS, np.full(TURNS, 0.1)]))
    assert fpkd.fit(seeds=1, folds=3, retrain=False).test.weighted_f1 > 90


def test_a_turn_with_no_row_is_absent_and_an_empty_cell_gets_the_mean_of_train():
    values = VALUES.copy()
    values[::4, 0], values[5] = np.nan, np.nan
    edit(Path(table(values=values[2:], ids=IDS[2:])), "nan,", ",")
    result = extract(voice="voice.csv")
    assert (result.causes, result.empty_cells) == ({"voice": {"not given": 3}}, {"voice": 29})
    fitted = fpkd.fit(**QUICK, retrain=False)
    assert "Filling 29 empty cells of voice with the training turns' means." in fitted.notices

    train = [int(name[1:]) for name in json.loads((fitted.run / "run.json").read_text())["folds"][0]["train"]]
    mean = np.nanmean(values[[turn for turn in train if turn > 1], 0])
    rows = {name: [f0, *VALUES[0, 1:]] for name, f0 in {"empty": None, "mean": mean, "other": mean + 30}.items()}
    turns = [{"id": name, "dialogue": name} for name in rows]
    empty, filled, other = (t.probabilities for t in fpkd.predict(fitted.run, turns, features={"voice": rows}).turns)
    assert empty == pytest.approx(filled, abs=1e-4)
    assert empty != pytest.approx(other, abs=0.01)


@pytest.mark.parametrize(("shape", "layout"), [((3, 4), "layers"), ((3, 2, 4), "tokens")])
def test_arrays_of_more_axes_get_their_layout(shape, layout):
    values = np.stack([np.broadcast_to(row, shape) for row in VALUES])
    values[::2, 0] = np.nan
    extract(values=(IDS, values))  # which is also a method of torch's dictionaries
    assert fpkd.cache_info()["extractions"][0]["modalities"]["values"]["layout"] == layout
    result = fpkd.ablate(seeds=1, retrain=False)
    assert result.rows[0].test.weighted_f1 > 90
    assert ("no FPA" in result.left_out) == (layout != "tokens")


def test_a_changed_file_stops_fit_and_a_plain_extract_takes_it_in():
    extract(voice=table(), other=(IDS, VALUES))
    assert extract(voice="voice.csv").reused == {"voice": TURNS}
    run = fpkd.fit(**QUICK).run
    table(values=np.r_[VALUES[:1] * 2, VALUES[1:]])
    for command in (fpkd.fit, lambda: fpkd.evaluate(run, "turns")):
        with pytest.raises(FpkdError, match=r"voice\.csv has changed since turns was extracted"):
            command()
    fpkd.fit(**QUICK, modalities="other", epochs=1)
    assert extract().encoded == {"voice": 1}
    assert stored()[0, 0] == np.float32(2 * VALUES[0, 0])

    Path("voice.csv").unlink()
    edit(Path("turns.csv"), "t3,s3,anger", "t3,s3,joy\nnew,s3,joy")
    extract()
    assert fpkd.open_cache().present("voice").tolist() == [True] * 4 + [False] + [True] * (TURNS - 4)
    Ran("extract", "--dataset", "turns.csv", "--name", "turns", "--features", "voice=none")
    assert fpkd.open_cache().modalities == ("other",)


def test_export_forget_prune_and_verify_take_them():
    values = VALUES.copy()
    values[1] = values[0]  # equal numbers are no reason to lose another speaker's row
    extract(voice=table(values=values))
    fpkd.cache_export("all.npz")
    np.testing.assert_array_equal(np.load("all.npz")["voice"], values.astype(np.float32))
    result = fpkd.cache_forget(speaker="s0", delete=True)
    assert any("voice.csv. Remove their rows there too" in notice for notice in result.notices)
    everything = b"".join(contents().values())
    assert [row.tobytes() in everything for row in values[9:12].astype(np.float32)] == [True, False, True]
    np.testing.assert_array_equal(stored(), np.delete(values, range(0, TURNS, 10), axis=0).astype(np.float32))
    assert (fpkd.cache_prune().removals, fpkd.cache_verify().faults, fpkd.cache_info()["format"]) == ({}, {}, 2)


def test_predict_says_what_is_absent_or_unused_and_refuses_what_does_not_fit():
    extract(voice=table(), other=(IDS, VALUES))
    run, turns = fpkd.fit(**QUICK).run, [{"id": "t0"}, {"id": "t1"}]
    result = fpkd.predict(run, turns, features={"voice": "voice.csv"}, explain=True, out="page.html")
    assert "The run's other is absent from every turn" in result.notices[1]
    assert "118 rows of voice.csv" in result.notices[2]
    assert [(t.emotion, t.masked, list(t.explanation.influence)) for t in result.turns] == [
        (name, {"other": "not given"}, ["voice"]) for name in CLASSES[:2]
    ]
    assert "<dt>other</dt>" in Path("page.html").read_text()
    for features, message in [
        ({}, "imported features alone"),
        ({"voise": "voice.csv"}, "imported modalities are: other, voice"),
        ({"voice": (IDS, VALUES[:, :3])}, r"shape is \[3\] there, and \[4\] in the run"),
        ({"voice": table("renamed.csv", columns=list("abcd"))}, "a column is 'a' there, and 'f0' in the run"),
        ({"voice": table("few.csv", VALUES[:, :3], columns=COLUMNS[:3])}, "is missing there, and 'jitter' in the run"),
        ({"voice": (["a"], VALUES[:1])}, "No id in the voice features is a turn's"),
    ]:
        with pytest.raises(FpkdError, match=message):
            fpkd.predict(run, turns, features=features)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def typed(*lines):
    Path("voice.csv").write_text("\n".join(lines))
    return "voice.csv"


def pickled():
    Path("voice.npz").write_bytes(pickle.dumps(Trap()))
    return "voice.npz"


@pytest.mark.parametrize(
    ("make_source", "message"),
    [
        (lambda: typed("id,a", "t0,1", "t999,2"), "line 3: no turn has the id 't999'"),
        (lambda: typed("id,a", "t0,1", "", "t0,2"), "line 4: the id 't0' is also on line 2"),
        (lambda: typed("id,a", ",1"), "line 2: the id is empty"),
        (lambda: typed("id,a,b", "t0,1,2", "t1,loud,2"), "line 3: the a 'loud' is not a number"),
        (lambda: typed("id,a", "t0,1_0"), "line 2: the a '1_0' is not a number"),
        (lambda: typed("id,a,b", "t0,1,2", "t1,1"), "line 3: the row is cut short"),
        (lambda: typed("id,a", "t0,1,2"), "line 2: 3 cells under 2 columns"),
        (lambda: typed("id,a", "t0,inf"), "line 2: 't0' has a value that is infinite"),
        (lambda: typed("id;a", "t0;1,200", "t1;999"), "line 2: the a '1,200' may have a thousands separator"),
        (lambda: typed("id,a,Label", "t0,1,2"), "column named Label"),
        (lambda: typed("turn,a", "t0,1"), "column named id"),
        (lambda: typed("id,a", "t0,NA"), "all its cells are empty"),
        (lambda: folder({"t0": [1, 2], "t1": [1, 2], "t2": [1]}), r"'t2' has the shape \[1\], and another has \[2\]"),
        (lambda: folder({"t0": np.array([Trap()])}), r"t0\.npy holds Python objects"),
        (lambda: npz(id=np.array([Trap()]), values=[1]), "holds Python objects"),
        (pickled, "as NumPy arrays"),
        (lambda: npz(ids=IDS, values=VALUES), "needs arrays named id and values, and has ids, values"),
        (lambda: npz(id=IDS, values=VALUES[1:]), "120 ids and 119 rows"),
        (lambda: npz(id=["t0"], values=[["1"]]), "row 1: the values of 't0' are not an array of numbers"),
        (lambda: (["t0"], np.ones((1, 2, 2, 2, 2))), r"the shape \[2, 2, 2, 2\]"),
        (lambda: VALUES, "give a list of ids"),
        (lambda: "nowhere.csv", "not a file or a folder"),
    ],
)
def test_import_fails(make_source, message):
    with pytest.raises(FpkdError, match=message):
        extract(voice=make_source())
    assert not Path("unpickled").exists()
    assert not Path("fpkd-cache").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["voice.csv"], "takes NAME=FILE"),
        (["a=voice.csv", "A=voice.csv"], "one name twice"),
        (["audio=voice.csv"], "which an encoder makes"),
        (["label=voice.csv"], "uses for something else"),
        (["../up=voice.csv"], "Begin with a letter"),
    ],
)
def test_a_bad_name_fails(options, message):
    with pytest.raises(FpkdError, match=message):
        fpkd.extract("turns.csv", features=options)


@pytest.mark.parametrize("head", ["fpkd", "linear", "concat"])
def test_eight_measures_matter_beside_a_wide_text_and_eight_of_noise_do_no_harm(head):
    made, rng = make(1000, length=4, modalities=["text"]), np.random.default_rng(2)
    made.change(range(1200, 4000), split="test")  # enough to tell one point
    causes = rng.normal(size=(4000, 32)) + 1.2 * np.eye(32)[made.labels]
    made.values["text"] = (causes @ rng.normal(size=(32, 2048)) + 4 * rng.normal(size=(4000, 2048)))[:, None]
    units = 10.0 ** np.array([2, -2, 6, -6, 0, 1, -1, 4])
    telling = rng.normal(size=(4000, 8)) + 0.4 * rng.choice([-1, 1], (3, 8))[made.labels]
    made.measures = {"telling": (telling + 5) * units, "noise": (rng.normal(size=(4000, 8)) + 5) * units}
    made.write("fpkd-cache")
    alone, helped, disturbed = (
        fpkd.fit(head=head, modalities=f"text,{other}", seeds=2, quiet=True).test.weighted_f1
        for other in ("", "telling", "noise")
    )
    print(f"{head}: text {alone:.1f}, with eight telling measures {helped:.1f}, with eight of noise {disturbed:.1f}")
    assert helped > alone + 5
    assert disturbed > alone - 1


def test_turns_that_come_back_get_their_rows_again(manifest):
    extract(voice=table())
    header, *rows = Path("turns.csv").read_text().splitlines()
    for kept in (rows[:100], rows[10:], rows):
        Path("turns.csv").write_text("\n".join([header, *kept]))
        extract()
        np.testing.assert_array_equal(stored(), VALUES[[rows.index(row) for row in kept]].astype(np.float32))

    Path("voice.csv").unlink()
    Path("turns.csv").write_text("\n".join([header, *rows, rows[0].replace("t0", "new")]))
    assert "It has no row for 1 turn, from which voice is absent." in extract().notices
