"""Several devices, a Dask cluster on this machine, and devices that run short of memory."""

import socket
import subprocess
import sys
from pathlib import Path

import distributed
import numpy as np
import pytest
import torch
from support.agreement import assert_agree
from support.calls import TURNS, extractor, write_calls
from support.media import hum

import fpkd
from fpkd import FpkdError
from fpkd.cache.memo import FileMemo
from fpkd.core.devices import describe_device
from fpkd.pipeline.encoders.batching import WithinMemory
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.presets import AudioSettings
from fpkd.pipeline.workers import cluster
from fpkd.pipeline.workers import extractor as extracting
from fpkd.pipeline.workers.extractor import Model, load_encoder

# Each worker notes the models that it loads. The first to have stored some sound is killed in its next chunk.
WORKER = """
import os, signal, sys
from fpkd.cache.store import ShardWriter
from fpkd.pipeline.workers import extractor
from distributed.cli.dask_worker import main

def noting(model, device, load=extractor.load_encoder):
    with open(sys.argv[2] + "/loads", "a") as file:
        print(os.getpid(), model.checkpoint.input, file=file)
    return load(model, device)

def dying(self, key, result, add=ShardWriter.add):
    add(self, key, result)
    if self._store.fingerprint["modality"] == "audio" and self._store.rows:
        try:
            os.mkdir(sys.argv[2] + "/killed")
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

extractor.load_encoder, ShardWriter.add = noting, dying
main([sys.argv[1], "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny", "--no-dashboard", "--memory-limit", "0"])
"""


@pytest.fixture(scope="module")
def local(tmp_path_factory, tiny_paper):
    folder = tmp_path_factory.mktemp("local")
    extract = extractor(write_calls(folder / "calls"), tiny_paper, precision="float32")
    extract(cache=folder / "cache")
    return extract, fpkd.open_cache(folder / "cache")


def assert_same_cache(reference):
    found = fpkd.open_cache()
    assert found.modalities == reference.modalities
    for modality in reference.modalities:
        assert found.index.columns[modality].entries == reference.index.columns[modality].entries
        assert_agree(found.features(modality).values, reference.features(modality).values)


def test_two_devices_share_the_work(local, monkeypatch):
    extract, reference = local
    loads, load = [], extracting.load_encoder
    monkeypatch.setattr(extracting, "load_encoder", lambda m, d: loads.append(m.checkpoint.input) or load(m, d))
    assert set(extract(device="cpu,cpu").encoded.values()) == {TURNS}
    assert_same_cache(reference)
    assert sorted(loads) == sorted(2 * reference.modalities)


def test_a_cluster_agrees_with_one_machine_though_a_worker_is_killed(local, tmp_path):
    extract, reference = local
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as scheduler:
        address = scheduler.scheduler_address
        command = [sys.executable, "-c", WORKER, address, str(tmp_path)]
        workers = [subprocess.Popen(command, cwd=tmp_path.parent) for _ in range(2)]
        try:
            scheduler.wait_for_workers(2, timeout=120)
            result = extract(scheduler=address)
            assert set(result.encoded.values()) == {TURNS}
            assert f"2 workers: {describe_device('auto')}" in result.notices
            assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert_same_cache(reference)
    loads = Path("loads").read_text().splitlines()
    assert len(loads) == len(set(loads))
    assert {line.split()[0] for line in loads} == {str(worker.pid) for worker in workers}


def test_scheduler_fails(local, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(FpkdError, match="Can't reach a Dask scheduler"):
            local[0](scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def sound_encoder(folder, precision="float32"):
    settings = AudioSettings(model=str(folder))
    return load_encoder(Model(find_checkpoint(settings, FileMemo(None)), settings, precision), torch.device("cpu"))


SOUNDS = [(str(n), hum(0.5, ("hap", "sad", "ang")[n % 3], n)) for n in range(12)]


def test_running_out_of_memory_halves_the_batch_and_goes_on(tiny_model):
    encoder, sizes = sound_encoder(tiny_model("whisper")), []
    expected = dict(encoder.encode(SOUNDS))

    def short_of_memory(layer, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > 4:
            raise torch.OutOfMemoryError

    encoder.model.layers[0].register_forward_pre_hook(short_of_memory)
    for key, feature in encoder.encode(SOUNDS):
        np.testing.assert_allclose(feature.values, expected.pop(key).values, atol=2e-3)
    assert (sizes, expected) == ([12, 6, 3, 3, 3, 3], {})


def test_no_memory_for_one_turn_fails():
    def forward(batch):
        raise torch.OutOfMemoryError

    with pytest.raises(FpkdError, match="no memory for even one turn"):
        WithinMemory(forward, len)(["a", "b"])
