import shutil
from collections import Counter
from pathlib import Path

import pytest
from support import meld

from fpkd import FpkdError
from fpkd.cache.memo import FileMemo
from fpkd.pipeline.corpora.corpus import Request
from fpkd.pipeline.corpora.meld import read_meld
from fpkd.pipeline.encoders.prompts import build_prompts
from fpkd.pipeline.presets import TextSettings


def read(root, protocol="emotion", clips="matching"):
    return read_meld(Request(root, protocol, clips, FileMemo(Path("memo.json"))))


def test_turns_of_a_generated_tree(meld_tree):
    turns = read(meld_tree).turns
    assert [turn.id for turn in turns[:5]] == [f"train/dia0_utt{n}" for n in (0, 1, 3, 10)] + ["train/dia1_utt0"]
    assert len({turn.dialogue for turn in turns}) == 11
    assert turns[0].text == "The train leaves at ten past four.\u2026 or so, caf\xe9"
    assert turns[3].text == "We could take the bus or walk."
    assert not any("\x92" in turn.text for turn in turns)
    assert [turn.speaker for turn in turns[:4]] == meld.SPEAKERS
    assert all((turn.video.start, turn.video.end) == (0, None) for turn in turns)
    assert [turn.id for turn in turns if not Path(turn.video.path).exists()] == [meld.ABSENT]
    assert [turn.label for turn in read(meld_tree, "sentiment").turns[:3]] == ["neutral", "positive", "negative"]


def test_a_twin_is_used_where_it_lasts_as_long_as_the_csv_says(meld_tree):
    def twins(corpus):
        return {turn.id for turn in corpus.turns if "final_videos" in turn.video.path}

    corpus = read(meld_tree)
    assert twins(corpus) == {meld.RIGHT_TWIN, meld.ZERO_LENGTH}
    assert corpus.source.choices["clips"].startswith("matching: 2 ")
    assert twins(read(meld_tree, clips="plain")) == set()


def test_csvs_alone(meld_tree, tmp_path):
    for table in meld_tree.rglob("*.csv"):
        shutil.copy(table, tmp_path)
    assert set(read(tmp_path).absent) == {"audio", "video"}
    (tmp_path / "train_sent_emo.csv").unlink()
    with pytest.raises(FpkdError, match=r"unpack train\.tar\.gz"):
        read(tmp_path)


def test_the_real_counts(real_data):
    corpus = read(real_data / "meld")
    assert corpus.source.deviations == []
    test = Counter(turn.label for turn in corpus.turns if turn.split == "test")
    assert [test[name] for name in corpus.source.classes] == [1256, 402, 281, 345, 208, 68, 50]
    assert len({turn.dialogue for turn in corpus.turns}) == 1038 + 114 + 280


def test_both_real_editions_give_the_same_prompts(real_data):
    new, old = (read(real_data / folder).turns for folder in ("meld", "meld/archive_edition"))
    prompts = (build_prompts(turns, TextSettings(model="any", context=0)) for turns in (new, old))
    assert [turn.id for turn, a, b in zip(new, *prompts, strict=True) if a != b] == ["train/dia556_utt6"]
