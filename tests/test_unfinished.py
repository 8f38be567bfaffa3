"""`fit` and other extractions beside one that is running, or was never finished."""

import re
import shlex
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.agreement import assert_agree
from support.caches import make
from support.calls import QUICK_FIT, TURNS, contents, edit, extractor, write_calls
from support.models import write_encoders
from support.processes import FORK, PATIENCE, forked
from typer.testing import CliRunner

import fpkd
from fpkd.cache import store
from fpkd.cache.store import ShardWriter
from fpkd.cli import app
from fpkd.core.errors import IncompleteError


@pytest.fixture
def extract(tmp_path, tiny_paper):
    return extractor(write_calls(tmp_path / "my calls"), tiny_paper, modalities="text", precision="float32")


@contextmanager
def halfway(extract, *, finishes=True):
    """Another process has stored half of its turns. At the end of the block it finishes, or is killed."""
    paused, resumed = FORK.Event(), FORK.Event()

    def work():
        def pausing(writer, *result, add=ShardWriter.add):
            if len(writer._store.rows) == TURNS // 2 and not paused.is_set():
                paused.set()
                resumed.wait()
            add(writer, *result)

        store.SHARD_SECONDS, ShardWriter.add = 0, pausing
        extract()

    with forked(work) as process:
        assert paused.wait(PATIENCE)
        yield
        if finishes:
            resumed.set()
            process.join(PATIENCE)
            assert process.exitcode == 0


def test_fit_refuses_with_the_command_that_completes_the_extraction(extract):
    with halfway(extract, finishes=False):
        pass
    with pytest.raises(fpkd.FpkdError, match="my-calls-manifest with the tiny encoders is unfinished") as refusal:
        fpkd.fit(**QUICK_FIT)
    assert fpkd.cache_info()["unfinished"] == ["--dataset my-calls-manifest --encoders tiny"]
    words = shlex.split(str(refusal.value).splitlines()[2])
    assert words[:4] == ["cd", str(Path.cwd()), "&&", "fpkd"]
    assert re.search(r"text +12 +12 +0", CliRunner().invoke(app, words[4:]).stdout)
    assert fpkd.fit(**QUICK_FIT).run.is_dir()


def test_an_older_extraction_of_that_name_is_not_used_until_the_newer_is_given_up(extract):
    extract(precision="float16")
    run = fpkd.fit(**QUICK_FIT).run
    with halfway(extract, finishes=False):
        pass
    extract(check=True)
    for use in (lambda: fpkd.evaluate(run, "my-calls"), lambda: fpkd.cache_export("x.npz"), fpkd.fit):
        with pytest.raises(fpkd.FpkdError, match="is unfinished") as refusal:
            use()
    Path(str(refusal.value).partition("the one that finished earlier, delete ")[2]).unlink()
    assert fpkd.open_cache().index.columns["text"].fingerprint["precision"] == "float16"


def test_a_check_or_a_rerun_that_fails_before_storing_anything_leaves_the_extraction_in_use(extract, tmp_path):
    extract()
    before = fpkd.open_cache().index
    extract(check=True, precision="float16")
    with pytest.raises(fpkd.FpkdError, match="no_such"):
        extract(precision="float16", device="no_such")
    with pytest.raises(IncompleteError):
        extract(modalities="audio", root=tmp_path)
    assert fpkd.open_cache().index == before


def test_during_an_extraction_fit_refuses_it_and_trains_on_another(extract):
    make(10).write("fpkd-cache")
    with halfway(extract):
        assert fpkd.fit("made", seeds=1, epochs=1, head="linear").test.turns == 12
        with pytest.raises(fpkd.FpkdError, match="If it is still running, wait"):
            fpkd.fit("my-calls")
        with pytest.raises(fpkd.FpkdError, match="Several extractions match"):
            fpkd.fit()
    assert fpkd.open_cache(dataset="my-calls").features("text").present.all()


def test_the_same_extraction_twice_at_once(extract):
    with halfway(extract):
        assert extract().reused == {"text": TURNS // 2}
    extract(cache="alone")
    assert_agree(*(fpkd.open_cache(cache).features("text").values for cache in ("fpkd-cache", "alone")))
    assert fpkd.cache_verify().unfinished == []


def test_a_job_for_each_modality_gives_one_extraction_with_both(extract):
    with halfway(extract):
        extract(modalities="audio")
        with pytest.raises(fpkd.FpkdError, match="--modalities text"):
            fpkd.open_cache()
    assert fpkd.open_cache().modalities == ("text", "audio")


def test_prune_beside_a_running_extraction_takes_only_what_is_unused(extract, tiny_model, tmp_path):
    extract(precision="float16", name="other")
    extract(encoders=write_encoders(tmp_path / "tiny.toml", text=tiny_model("bert")), name="other")
    with halfway(extract):
        partial = Path(f"fpkd-cache/.{'0' * 32}.partial")
        partial.touch()
        assert [removal.features for removal in fpkd.cache_prune(delete=True).removals.values()] == [TURNS]
        assert partial.exists()
    assert fpkd.cache_verify().indexes == 2


def test_prune_keeps_every_feature_while_an_extraction_is_planning(extract, monkeypatch):
    extract()
    extract(precision="float16")
    shards = {path for path in contents() if path.suffix == ".h5"}

    def pruning(*arguments, real=fpkd.pipeline.extract.make_plan):
        assert "Every feature is kept" in fpkd.cache_prune(delete=True).notices[0]
        return real(*arguments)

    monkeypatch.setattr("fpkd.pipeline.extract.make_plan", pruning)
    assert extract().reused == {"text": TURNS}
    assert shards <= contents().keys()


def test_an_extraction_whose_shards_are_deleted_under_it_publishes_nothing(extract, monkeypatch):
    extract()
    edit(Path("my calls/manifest.csv"), "Line 23.", "Goodbye.")
    (shard,), enter = Path("fpkd-cache").rglob("*.h5"), ShardWriter.__enter__
    with monkeypatch.context() as patch, pytest.raises(fpkd.FpkdError, match=r"Shards went from .* Run the same"):
        patch.setattr(ShardWriter, "__enter__", lambda writer: shard.unlink() or enter(writer))
        extract()
    assert extract().encoded == {"text": TURNS - 1}
