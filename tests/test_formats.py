"""What a release has stored keeps opening. The folders under `formats/` are never written again."""

import shutil
from pathlib import Path

import pytest
from support.caches import probabilities

import fpkd
from fpkd.cache.features import digest
from fpkd.pipeline.prompts import Prompt

FORMATS = Path(__file__).parent / "formats"


def test_a_cache_and_a_run_in_format_1():
    shutil.copytree(FORMATS / "1", ".", dirs_exist_ok=True)
    (extraction,) = fpkd.cache_info("cache")["extractions"]
    assert (extraction["turns"], extraction["modalities"]["audio"]["missing"]) == (30, {"not given": 1})
    fpkd.evaluate("run", "made", cache="cache", out="again")
    assert probabilities(Path("again"))["t29"] == pytest.approx(probabilities(Path("run"))["t29"], abs=1e-5)
    assert fpkd.compare("run", "again").runs[1].difference.mean == 0
    assert fpkd.fit(cache="cache", config="run/settings.toml").test.turns == 6


def test_a_run_from_a_newer_release_is_refused():
    record = shutil.copytree(FORMATS / "1/run", Path("run")) / "run.json"
    record.write_text(record.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(fpkd.FpkdError, match="needs a newer release"):
        fpkd.evaluate("run", "made")


def test_keys_stay_the_same():
    """If they change, every cache is recomputed."""
    assert digest(Prompt("", 'Zo\xeb: "', "Hi.", '" Zo\xeb feels', ".")) == "d40152f956ccc7a95e1d4578537ccd95"
