"""The pages, as headless Chromium shows them."""

import base64
import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import soundfile
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait
from sklearn.metrics import confusion_matrix, f1_score
from support.browser import chromium
from support.caches import make, read_csv
from support.media import ANNA, hum, scene, write_media

import fpkd
from fpkd import FpkdError
from fpkd.cache.folder import Cache
from fpkd.cache.index import Source
from fpkd.core.turns import Clip
from fpkd.heads.predictions import Explanation, FaceView, PredictedTurn
from fpkd.heads.run import StoredPredictions
from fpkd.heads.tasks.classes import Classes
from fpkd.pipeline.faces.crops import jpeg
from fpkd.pipeline.workers.decoder import decode
from fpkd.pipeline.workers.decoding import Job
from fpkd.prediction.outputs import Prediction
from fpkd.reports.analysis import Analysis, RunTurn, read_turns
from fpkd.reports.page import emotion_colours, require_page_path
from fpkd.reports.predictions import write_page

MARKUP = """</title></script>"'><img src=x class=planted>{{7*7}}&amp;""" + "w" * 80
OLD_RUN = Path(__file__).parent / "formats/1/runs/fpkd"
QUICK = {"width": 16, "epochs": 2, "quiet": True}
RED = np.full((224, 224, 3), (200, 30, 30), np.uint8)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its ids and texts are those that a spreadsheet would change, and every fourth turn has no audio."""
    folder, made = tmp_path_factory.mktemp("fitted"), make(modalities=("text", "audio")).plant("text", strength=0.2)
    for place, turn in enumerate(made.turns):
        made.change([place], id=f"{place:04}", text=f"-line {place}")
        made.change([place], label=MARKUP if turn.label == "joy" else turn.label)
    made.change(range(24, 30), speaker=MARKUP)
    made.absent["audio"] = range(0, 240, 4)
    return fpkd.fit(cache=made.write(folder / "cache"), out=folder / "run", seeds=2, **QUICK).run


def show_run(browser, run):
    browser.open(Path(fpkd.report(run, out="run.html")["file"]))


def turns_of(run):
    return read_turns(run, StoredPredictions.load(run))


def picture(url):
    return cv2.imdecode(np.frombuffer(base64.b64decode(url.partition(",")[2]), np.uint8), cv2.IMREAD_UNCHANGED)


def test_a_runs_page_has_the_scores_that_scikit_learn_gives(browser, run):
    show_run(browser, run)
    turns, probabilities = turns_of(run), StoredPredictions.load(run).by_seed
    classes = json.loads((run / "run.json").read_text())["classes"]
    truth = np.array([classes.index(turn.label) for turn in turns])
    is_test = np.array([turn.split == "test" for turn in turns])

    def f1(where):
        return np.mean([f1_score(truth[where], seed[where], average="weighted") for seed in probabilities.argmax(2)])

    assert browser.texts(".figure")[0].startswith(f"{100 * f1(is_test):.2f} ±")
    assert browser.table("#speakers table")[MARKUP][::2] == [
        "6",
        f"{100 * f1([t.speaker == MARKUP for t in turns]):.1f}",
    ]
    has_audio = np.array([int(turn.id) % 4 > 0 for turn in turns])
    coverage = browser.table("#coverage table")
    assert coverage["audio"] == ["36", "75.0"]
    assert coverage["text + audio"][2] == f"{100 * f1(is_test & has_audio):.1f}"
    counts = sum(confusion_matrix(truth[is_test], seed[is_test]) for seed in probabilities.argmax(2))
    shown = [[int(cell.replace("·", "0")) for cell in row] for row in browser.table(".matrix").values()]
    assert np.abs(shown - 100 * counts / counts.sum(1, keepdims=True)).max() <= 0.5
    assert browser.each("#curves figure", "e.querySelectorAll('.thin').length") == [2, 2, 2, 2]
    assert list(browser.table("#classes table")) == classes
    assert browser.each(".planted", "1") == []


def test_mistakes_come_most_confident_first_after_their_dialogue(browser, run):
    show_run(browser, run)
    wrong = [r for r in read_csv(run / "predictions.csv") if r["split"] == "test" and r["label"] != r["emotion"]]
    places = [int(row["id"]) for row in sorted(wrong, key=lambda row: -float(row["confidence"]))[:20]]
    assert len(places) > 5
    assert browser.each("#mistakes li", "[...e.querySelectorAll('p > bdi')].map(text => text.textContent)") == [
        [f"-line {line}" for line in range(max(place - 3, place - place % 6), place + 1)] for place in places
    ]


def test_intervals_draw_dialogues_and_not_turns():
    """Half of 100 dialogues are wholly right, so accuracy has a standard error of 5 points, however long they are."""
    turns = [RunTurn(str(n), str(n // 20), "ab"[n % 2], "test") for n in range(2000)]
    probabilities = np.eye(3, dtype=np.float32)[[[(n + n // 1000) % 2 for n in range(2000)]]] * 0.85 + 0.05
    analysis = Analysis(
        turns, StoredPredictions([], Classes(["a", "b", "unused"]), np.eye(3)[[0, 1] * 1000], probabilities), "test"
    )
    intervals = analysis.intervals()
    for interval in (*intervals.overall.values(), *intervals.parts.values()):
        assert interval == pytest.approx((40.2, 59.8), abs=1)
    assert list(intervals.parts) == ["a", "b"]
    assert [found[1:] for found in analysis.calibration()] == [pytest.approx((100, 90, 50))]


@pytest.mark.parametrize("change", ["sorted", "ids as numbers"])
def test_a_spreadsheet_may_save_the_table_again(run, change):
    path = Path(shutil.copytree(run, "copy"), "predictions.csv")
    rows = read_csv(path)
    if change == "sorted":
        rows.sort(key=lambda row: row["confidence"])
    else:
        rows = [row | {"id": int(row["id"]), "confidence": row["confidence"].replace(".", ",")} for row in rows]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([list(rows[0]), *(row.values() for row in rows)])
    turns = turns_of(path.parent)
    assert turns == turns_of(run)
    assert [turn.text for turn in turns] == [f"-line {int(turn.id)}" for turn in turns]


def test_rows_that_match_no_turn_are_not_guessed_at(browser, run):
    path = Path(shutil.copytree(run, "copy"), "predictions.csv")
    header, *lines = path.read_text().splitlines()
    path.write_text("\n".join([header, *(line.lstrip("0") for line in reversed(lines))]))
    assert {turn.text for turn in turns_of(path.parent)} == {""}
    path.unlink()
    show_run(browser, path.parent)
    assert "predictions.csv is missing" in browser.texts(".notice")[0]
    assert browser.each("section", "e.id") == ["scores", "classes", "confusion", "curves", "calibration", "mistakes"]


def test_a_run_with_no_test_split_or_speakers_and_many_classes(browser):
    made = make(modalities=("audio",))
    for place in range(240):
        made.change([place], label=f"class {place % 28}", speaker="", split="dev" if place >= 180 else "train")
    show_run(browser, fpkd.fit(cache=made.write("cache"), head="linear", seeds=1, **QUICK | {"epochs": 1}).run)
    assert browser.texts("#scores h2") == ["Scores on dev"]
    assert "±" not in browser.texts("#scores")[0]
    assert browser.texts("#speakers .note") == ["The data names no speakers."]
    assert len(set(browser.each("#classes .emotion", "getComputedStyle(e, '::before').backgroundColor"))) == 28


def test_the_papers_figure_stands_beside_a_run_under_its_protocol(browser):
    source = Source("meld", "MELD.Raw", ["anger", "joy", "neutral"], protocol="emotion")
    cache = make(modalities=("text",)).write("cache", "meld", source)
    show_run(browser, fpkd.fit(cache=cache, seeds=1, **QUICK).run)
    beside = browser.table(".beside")
    assert beside["The paper's row like this run"] == ["64.25"]
    assert beside["The paper, with all three modalities"] == ["67.15"]


def test_a_run_in_format_1_gets_its_page_in_its_folder(browser):
    folder = Path(shutil.copytree(OLD_RUN, "old"))
    assert fpkd.report(folder) == fpkd.report(folder) == {"file": str(folder / "report.html")}
    browser.open(folder / "report.html")
    assert browser.texts(".figure")[0] == "100.00"
    assert "too few dialogues for intervals" in browser.texts("#scores")[0]


def test_an_emotion_keeps_its_colour_under_any_name():
    meld, other = emotion_colours(["neutral", "joy", "anger"]), emotion_colours(["bored", "ang", "happy", "joy"])
    assert (other["ang"], other["happy"]) == (meld["anger"], meld["joy"])
    assert len({*other.values(), meld["neutral"]}) == 5


def said(number, **fields):
    probabilities = {"joy": 0.7, "anger": 0.3}
    turn = PredictedTurn(
        f"t{number}", "talk", "Anna", None, None, f"line {number}", "joy", 0.7, probabilities, ["text"]
    )
    return replace(turn, **fields)


def written(turns, path="page.html", classes=("joy", "anger"), **fields):
    write_page(Prediction(Path("runs/one"), list(classes), ["text", "video"], turns, **fields), Path(path))
    return Path(path)


def lanes(browser):
    """By speaker: each turn's left edge and width, in percent."""
    marks = browser.each(".lane", "[...e.children].map(({style}) => [style.left, style.width].map(parseFloat))")
    return dict(zip(browser.texts(".speaker"), marks, strict=True))


def test_a_timeline_goes_by_the_clock_or_else_by_order(browser):
    turns = [said(1, start=10, end=12), said(2, start=11, end=16, speaker=""), said(3, start=19, end=20)]
    browser.open(written(turns))
    assert lanes(browser) == {"Anna": [[0, 20], [90, 10]], "Unknown": [[10, 50]]}
    browser.open(written([*turns, said(4, emotion=None, confidence=None, probabilities={}, modalities=[])]))
    assert lanes(browser) == {"Anna": [[0, 25], [50, 25], [75, 25]], "Unknown": [[25, 25]]}
    assert browser.texts("#turn-4 .verdict") == ["No label"]
    assert browser.each(".turn button", "1") == []


def test_an_hour_of_turns_fits_and_can_be_zoomed(browser):
    browser.open(written([said(n, start=3.6 * n, end=3.6 * n + 3, speaker=f"S{n % 3}") for n in range(1000)]))
    assert browser.texts(".axis span") == ["0:00", "10:00", "20:00", "30:00", "40:00", "50:00"]
    browser.find(".zoom").click()
    assert min(browser.each(".mark", "e.offsetWidth")) > 24
    assert browser.each("html", "e.scrollWidth - e.clientWidth") == [0]


def test_users_text_stays_text(browser):
    fields = dict.fromkeys(("id", "dialogue", "speaker", "text", "emotion", "transcribed_from", "file"), MARKUP)
    turn = said(1, **fields, probabilities={MARKUP: 0.7, "joy": 0.3}, extra={MARKUP: MARKUP}, masked={"video": MARKUP})
    turns = [turn, turn, said(3, dialogue="alone", file="not-utf8-\udce9.wav")]
    browser.open(written(turns, classes=(MARKUP, "joy", "anger"), failed={MARKUP: MARKUP}, notices=[MARKUP]))
    assert browser.each(".planted", "1") == []
    for selector in (".text", ".speaker", ".verdict .emotion", ".wide:last-child", "h2 bdi"):
        assert browser.texts(selector)[0] == MARKUP
    assert browser.each("#turn-3", "e.dataset.src") == ["not-utf8-%E9.wav"]
    caveat, whisper, notice, failed = browser.texts(".notice")
    assert "not what people felt" in caveat
    assert whisper.startswith("Whisper transcribed 2 turns")
    assert (notice, failed) == (MARKUP, f"1 file gave no turns {MARKUP}: {MARKUP}")


def test_a_prediction_with_no_turns_says_what_failed(browser):
    browser.open(written([], failed={"a.mp4": "corrupt file"}))
    assert browser.texts("h1, li") == ["0 turns", "a.mp4: corrupt file"]


def test_the_policy_lets_a_page_load_and_run_nothing_else(browser):
    Path("other.js").write_text("document.title = 'ran'")
    path = written([said(1)])
    additions = "<script src='other.js'></script><script>document.title = 'ran'</script><img src='other.js'>"
    path.write_text(path.read_text().replace("<main>", f"<main>{additions}"))
    browser.driver.get(path.resolve().as_uri())
    assert browser.driver.title == "1 turn · fpkd"
    assert sum("Content Security Policy" in error for error in browser.errors()) == 3


def test_influence_and_weights_are_drawn_where_they_belong(browser):
    even = 1 / 8
    views = [FaceView(jpeg(RED), [even, 4 * even, 0, even]), None, FaceView(jpeg(RED), [even / 2] * 4)]
    explained = said(1, modalities=["text", "video"], explanation=Explanation({"text": 0.42, "video": -0.1}, views))
    plain = said(2, explanation=Explanation({}, [FaceView(jpeg(RED), None)]), masked={"video": "no face"})
    browser.open(written([explained, plain]))
    assert browser.texts(".influence") == ["text +42 video \N{MINUS SIGN}10", "text used video no face"]
    assert browser.each(".balance i", "[e.className, e.style.width]") == [["for", "21%"], ["against", "5%"]]
    assert browser.texts(".frame") == ["75%", "out of view", "25%", ""]
    assert picture(browser.each(".frame img", "e.src")[0])[50, 50, ::-1] == pytest.approx(RED[0, 0], abs=4)
    overlay = picture(browser.each(".weights", "e.style.backgroundImage.slice(5, -2)")[0])
    assert overlay[..., 3].tolist() == [[0, 170], [120, 0]]
    assert (overlay[0, 1, 2], overlay[1, 0, 2]) == (255, 0)
    browser.find("#weights").click()
    assert set(browser.each(".weights", "getComputedStyle(e).display")) == {"none"}


def played(browser):
    """The stretches of the file that have been played, once it stops."""
    video = "const video = document.querySelector('video'), {played} = video; return "
    WebDriverWait(browser.driver, 60, 0.1).until(lambda _: browser.run(video + "video.paused && played.length"))
    return browser.run(video + "Array.from(played, (_, n) => [played.start(n), played.end(n)])")


def test_a_turn_plays_its_own_span_from_wherever_the_files_are_moved(browser):
    film = write_media(Path("here/media/film.webm"), [scene()] * 40, codec="libvpx", rate=5)
    film = film.rename(film.with_name("a:b #1? 100%25 é'.webm"))
    soundfile.write("here/c:all.wav", np.tile(hum(), 8), 16000)
    turns = [said(1, file=str(film), start=3.0, end=3.6), said(2, file="here/c:all.wav", start=2.0, end=2.5)]
    written([*turns, said(3, file=str(film), start=1.0, end=1.4)], "here/page.html")
    browser.open(Path("here").rename("there") / "page.html", width=1200)

    def assert_played(start, end):
        ((first, last),) = played(browser)
        assert first == pytest.approx(start, abs=0.01)
        assert end - 0.01 <= last < end + 1  # a busy machine pauses late, but the file has seconds to go

    browser.find("#turn-1 .text").click()
    assert_played(3.0, 3.6)
    browser.find("#turn-2 button").send_keys(Keys.ENTER)
    assert_played(2.0, 2.5)
    browser.find(".mark[href='#turn-3']").click()
    assert_played(1.0, 1.4)
    assert browser.errors() == []
    assert all(url.startswith(Path("there").resolve().as_uri()) for url in browser.requests())


def test_the_page_says_when_the_browser_cannot_play_a_file(browser):
    Path("notes.avi").write_text("not a film")
    browser.open(written([said(1, file="notes.avi")]))
    browser.find("#turn-1 button").click()
    WebDriverWait(browser.driver, 60, 0.1).until(lambda _: "can't play notes.avi" in browser.find("#player").text)


def test_a_page_replaces_only_a_page():
    Path("mine.html").write_text("<!doctype html>mine")
    Path("folder.html").mkdir()
    for name, message in [("mine.html", "not a page"), ("folder.html", "not a page"), ("out.csv", r"end in \.html")]:
        with pytest.raises(FpkdError, match=message):
            written([said(1)], name)
    assert Path("mine.html").read_text() == "<!doctype html>mine"
    written([said(1)])
    assert "line 2" in written([said(2)]).read_text()


def test_faces_stay_out_of_caches_and_runs():
    Cache("cache").create()
    shutil.copytree(OLD_RUN, "run")
    Path("link").symlink_to("run/weights")
    with_face = said(1, explanation=Explanation({}, [FaceView(jpeg(RED), None)]))
    for name, kind in [("cache/new/a.html", "cache"), ("run/a.html", "run"), ("link/a.html", "run")]:
        with pytest.raises(FpkdError, match=f"faces into the {kind}"):
            written([with_face], name)
        with pytest.raises(FpkdError, match=f"faces into the {kind}"):
            fpkd.faces("manifest.csv", out=name)
    assert list(Path().rglob("*.html")) == []
    require_page_path(Path("run/../a.html"), faces=True)
    assert written([said(1)], "run/a.html").exists()


def test_a_contact_sheet_shows_the_crops_that_extraction_would_use(browser):
    write_media(Path("talk.mp4"), [scene((ANNA, 200, 80))] * 10 + [scene()] * 10, rate=10)
    rows = [("talk.mp4", 0, 0.9), ("talk.mp4", 1.1, 1.9), ("gone.mp4", 0, 1)]
    with open("manifest.csv", "w", newline="") as file:
        lines = [(f"t{n}", MARKUP, MARKUP, *rows[n // 3]) for n in range(7)]
        csv.writer(file).writerows([("id", "speaker", "text", "video", "start", "end"), *lines])
    result = fpkd.faces("manifest.csv", encoders="small", turns=3, quiet=True)
    assert result == {"file": "faces.html", "turns": 3, "with_face": 1, "masked": {"no face": 1, "missing file": 1}}
    assert sorted(path.name for path in Path().iterdir()) == ["faces.html", "manifest.csv", "talk.mp4"]

    browser.open(Path("faces.html"))
    assert browser.texts("li .note bdi") == ["t0", "t3", "t6"]
    assert browser.texts("li b, li [dir]") == [MARKUP] * 6
    ((_, strip),) = decode(Job("talk.mp4", {"t0": Clip("talk.mp4", 0, 0.9)}, 4))
    assert [base64.b64decode(url) for url in browser.each("img", "e.src.split(',')[1]")] == list(map(jpeg, strip.crops))


def test_a_contact_sheet_fails():
    Path("manifest.csv").write_text("text\nHello\n")
    with pytest.raises(FpkdError, match="no turn has a video"):
        fpkd.faces("manifest.csv")
    with pytest.raises(FpkdError, match="--turns must be at least 1"):
        fpkd.faces("manifest.csv", turns=0)
