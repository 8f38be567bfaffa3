"""Once the models are downloaded, no command makes an internet socket, in any process or library."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.models import write_encoders
from support.processes import deny_network, linux_only, status_of

from fpkd.cache.memo import FileMemo
from fpkd.pipeline.encoders.checkpoints import find_checkpoint
from fpkd.pipeline.presets import load_encoders

pytestmark = linux_only

# All in one process, which imports torch once. Each prints one line.
SCRIPT = """
import sys
from fpkd.cli import app
for command in sys.argv[1:]:
    assert not app([*command.split("|"), "--json"], standalone_mode=False)
"""


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6])
def test_the_guard_ends_a_process_that_makes_a_socket(family):
    assert status_of(lambda: (signal.signal(signal.SIGSYS, signal.SIG_DFL), deny_network(), socket.socket(family))) == (
        -signal.SIGSYS
    )


def test_no_command_uses_the_network(iemocap_tree, tiny_model, monkeypatch):
    encoders = write_encoders(Path("x.toml"), "small", text=tiny_model("roberta"), video=tiny_model("dinov2"))
    find_checkpoint(load_encoders(encoders)[1]["audio"], FileMemo(None))  # downloads the hub's Whisper
    for variable in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.delenv(variable, raising=False)
    commands = [
        f"extract|--dataset=iemocap|--root={iemocap_tree[0]}|--encoders={encoders}",
        "fit|--seeds=1|--out=run",
        "report|run",
        f"predict|run|{next(iemocap_tree[0].rglob('Ses*_F000.wav'))}|--transcriber=openai/whisper-base|--out=page.html",
        f"faces|--dataset=iemocap|--root={iemocap_tree[0]}|--turns=1",
        *(f"cache|{command}" for command in ("info", "verify", "export", "prune|--delete")),
        "cache|forget|--speaker=Ses01F|--delete",
    ]
    done = subprocess.run([sys.executable, "-c", SCRIPT, *commands], preexec_fn=deny_network, capture_output=True)
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(results) == len(commands)
    assert results[0]["encoded"] == {"text": 44, "audio": 44, "video": 44}  # so no decoder was ended either
