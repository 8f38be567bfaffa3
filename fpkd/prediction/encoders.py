"""A run's own encoders, rebuilt from its record, and refused if they would give other features."""

from pathlib import Path

from fpkd.cache.memo import FileMemo
from fpkd.cache.turn import Modality
from fpkd.devices import choose_device, fastest_precision
from fpkd.errors import FpkdError
from fpkd.heads.runs import Run
from fpkd.pipeline.checkpoints import find_checkpoint
from fpkd.pipeline.extractor import Extractor
from fpkd.pipeline.faces.support import require_face_support
from fpkd.pipeline.fingerprints import CODE_VERSIONS, fingerprint
from fpkd.pipeline.presets import load_encoders


def rebuild(run: Run, modality: Modality, moved: str | Path | None, device: str) -> Extractor:
    """`moved` is a TOML file that says where models in folders now are. It can change nothing else."""
    facts = run.record["features"][modality]
    stored, settings = facts["fingerprint"], dict(facts["settings"])
    for step, version in CODE_VERSIONS[modality].items():
        if stored.get(step) != version:
            why = f"its {step} is version {stored.get(step)}, and this release of fpkd has version {version}"
            raise _refusal(run, modality, why, "Extract and fit again")
    if not stored["model"].startswith("local "):
        settings["revision"] = stored["revision"]
    elif moved:
        settings["model"] = load_encoders(moved)[1].of(modality).model
    elif not Path(settings["model"]).is_dir():
        advice = "Copy that model here, and name its folder in a TOML file given to --encoders"
        raise _refusal(run, modality, f"its encoder was in {settings['model']}, which is not here", advice)
    if modality == "video":
        require_face_support()

    chosen = load_encoders("default")[1].replaced(modality, settings).of(modality)
    checkpoint = find_checkpoint(modality, chosen, FileMemo(None))
    now = fingerprint(checkpoint, chosen, stored["precision"])
    if changed := next((name for name in stored | dict(now) if stored.get(name) != now.get(name)), None):
        why = f"the {changed} of {checkpoint.name} is {now.get(changed)}, and was {stored.get(changed)}"
        raise _refusal(run, modality, why, "Restore the model that it was trained with, or extract and fit again")
    # Emulating half precision would be slow, and float32 is nearer to it than the other half precision is.
    precision = stored["precision"] if stored["precision"] == fastest_precision(choose_device(device)) else "float32"
    return Extractor(checkpoint, chosen, device, precision)


def _refusal(run: Run, modality: Modality, why: str, advice: str) -> FpkdError:
    return FpkdError(
        f"Can't reproduce the {modality} features of {run.folder}: {why}.\n"
        f"{advice}. Or leave {modality} out with --modalities."
    )
