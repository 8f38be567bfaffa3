"""Writes the cache and runs that a release is held to. Run it with that release and its `tests/support`, once.

python tests/formats/write.py EMPTY_FOLDER
"""

import json
import os
import re
import sys
from pathlib import Path

from support.runs import FEELINGS, write_manifest, write_talk

import fpkd
from fpkd.synthetic.script import LINES

SPLITS = ("train", "train", "train", "train", "dev", "test")
RUNS = {
    **{head: {"head": head} for head in ("fpkd", "paper", "linear", "concat", "dialoguernn")},
    "own": {"head": "my_heads:GruHead"},
    "fpkd-text": {"modalities": "text", "seeds": 2},
    "fpkd-folds": {"modalities": "audio,video", "folds": 2, "group_by": "dialogue"},
    "paper-no-text": {"head": "paper", "modalities": "audio"},
}


def talk(number):
    acted = [list(FEELINGS)[(number + n) % 3] for n in range(4)]
    video = write_talk(Path(f"talk{number}.mp4"), acted, 10 * number)
    for n, emotion in enumerate(acted):
        who = {"id": f"{number}-{n}", "dialogue": f"d{number}", "speaker": ("Anna", "Ben")[n % 2]}
        what = {"text": LINES[emotion][number + n // 3], "video": video, "start": n, "end": n + 1}
        yield who | what | {"label": FEELINGS[emotion]}


def main(folder):
    os.chdir(folder)
    Path("examples").mkdir()
    for page in ("fit", "own-heads", "predict"):
        text = (Path(fpkd.__file__).parent.parent / "docs" / f"{page}.md").read_text()
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL), 1):
            Path("my_heads.py" if code.startswith("# my_heads") else f"examples/{page}-{number}.py").write_text(code)

    rows = [row | {"split": split} for number, split in enumerate(SPLITS) for row in talk(number)]
    rows[1]["text"], rows[6]["video"] = "", ""
    fpkd.extract(write_manifest(Path("talks.csv"), rows), name="talks", encoders="small", precision="float32")
    new = list(talk(len(SPLITS)))
    new[2]["text"] = ""
    write_manifest(Path("new.csv"), new)

    predicted = {}
    for name, settings in RUNS.items():
        small = {"seeds": 1, "width": 8, "epochs": 30, "learning_rate": 0.002, "quiet": True}
        run = fpkd.fit(out=f"runs/{name}", **small | settings).run
        predicted[name] = [
            {"probabilities": turn.probabilities, "influence": turn.explanation.influence}
            for turn in fpkd.predict(run, "new.csv", explain=True, transcribe=False).turns
            if turn.emotion
        ]
    Path("predicted.json").write_text(json.dumps(predicted, indent=1) + "\n")
    for scratch in ("fpkd-cache/.gitignore", "fpkd-cache/file-memo.json"):
        Path(scratch).unlink()
    Path("fpkd-cache").rename("cache")


if __name__ == "__main__":
    main(sys.argv[1])
