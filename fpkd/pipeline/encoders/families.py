"""Telling a text model's family from its files, and the prompt and pooling that suit it."""

import json
from pathlib import Path
from typing import Any

from fpkd.pipeline.encoders.templates import parse_template
from fpkd.pipeline.presets import Family, TextSettings

DEFAULTS: dict[Family, dict[str, Any]] = {
    "causal": {
        "prompt": "{context}{speaker}: {text}\n{answer}{speaker} feels",
        "context": 32,
        "chat": False,  # SmolLM2 scores no better with it, and takes twice as long
        "pooling": "both",
    },
    "encoder-decoder": {
        "prompt": '{context}{speaker}: "{text}"\nHow does {speaker} feel?{answer}{speaker} feels',
        "context": 2,
        "pooling": "both",
    },
    "sentence": {"prompt": "{text}", "context": 2, "pooling": "mean"},
}
CHAT_PROMPT = "{context}{speaker}: {text}\n\nHow does {speaker} feel now?{answer}{speaker} feels"
CHAT_FILE = "chat_template.jinja"

POOLINGS: dict[Family, tuple[str, ...]] = {
    "masked": ("both", "mask", "mean", "max", "cls"),
    "causal": ("both", "last", "mean", "max"),
    "encoder-decoder": ("both", "last", "mean", "max"),
    "sentence": ("mean", "max", "cls", "last", "weighted"),
}
# The names that sentence-transformers has for them, in the order in which it joins them. Features are scaled to one
# length, so dividing a sum by the root of the count gives the mean too.
PUBLISHED_POOLINGS = {
    "cls": "cls",
    "max": "max",
    "mean": "mean",
    "mean_sqrt_len": "mean",
    "weightedmean": "weighted",
    "lasttoken": "last",
}
COMMON_MASKED = ("bert", "roberta", "xlm-roberta")


def suited_settings(settings: TextSettings, folder: Path) -> dict[str, Any]:
    """Values for the settings that were left open. Raises a ValueError if the others don't suit the model."""
    given = settings.model_dump(exclude_unset=True)
    family = settings.family or (_family(settings, folder) if settings.is_open else "masked")
    if family in ("causal", "encoder-decoder") and family != _architecture(folder):
        raise ValueError(f"it is not of the {family} family")
    values = {} if family == "masked" else {**DEFAULTS[family], "family": family, "names": "neutral", "layers": None}
    if settings.chat:
        if not (family == "causal" and _has_chat_template(folder)):
            raise ValueError("`chat` is set, and it is not a causal model with a chat template")
        values["prompt"] = CHAT_PROMPT
    if family == "sentence":
        values["layers"] = [-1]
        if "pooling" not in given and (file := pooling_file(folder)):
            values["pooling"] = _published_pooling(folder / file)
    chosen = settings.model_copy(update=values | given)

    if unfit := [name for name in chosen.named_poolings if name not in POOLINGS[family]]:
        without = ", or put {mask} in the prompt" if family == "sentence" and unfit[0] in ("both", "mask") else ""
        raise ValueError(
            f"the {family} family has no pooling {unfit[0]!r}. Choose from: {', '.join(POOLINGS[family])}{without}"
        )
    if chosen.is_template:
        fields = parse_template(chosen.prompt).fields
        if ("mask" in fields) != (family == "masked"):
            raise ValueError(
                f"a prompt for the {family} family {'must' if family == 'masked' else 'cannot'} have {{mask}}"
            )
        if "answer" in fields and family == "sentence":
            raise ValueError("it gives no answer, so its prompt cannot have {answer}")
        if "context" not in fields:
            if given.get("context"):
                raise ValueError(
                    f"`context` is {settings.context}, and its prompt {chosen.prompt!r} has no {{context}}"
                )
            values["context"] = 0
    return {name: value for name, value in values.items() if name not in given}


def _family(settings: TextSettings, folder: Path) -> Family:
    """An encoder is read as a masked model or as a sentence encoder by whether a mask is asked for."""
    family, is_sentence = _architecture(folder), pooling_file(folder) is not None
    if family != "masked":
        return "sentence" if is_sentence else family
    if settings.is_template:
        return "masked" if "mask" in parse_template(settings.prompt).fields else "sentence"
    asks_for_mask = "pooling" in settings.model_fields_set and not {"both", "mask"}.isdisjoint(settings.named_poolings)
    return "sentence" if is_sentence and not asks_for_mask and settings.prompt != "paper" else "masked"


def _architecture(folder: Path) -> Family:
    config = read_json(folder / "config.json")
    kind, classes = config["model_type"], config.get("architectures") or []
    if config.get("is_encoder_decoder"):
        return "encoder-decoder"
    if any(name.endswith(("ForCausalLM", "GPT2LMHeadModel")) for name in classes):
        return "causal"
    if kind in COMMON_MASKED or any(name.endswith("ForMaskedLM") for name in classes):
        return "masked"
    from transformers.models.auto import modeling_auto as auto  # only now, as it imports torch

    if kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind == "xlnet":
        return "masked"
    if kind in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return "encoder-decoder"
    is_causal = (
        kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or kind in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    )
    return "causal" if is_causal else "masked"


def pooling_file(folder: Path) -> str | None:
    """Where in its folder a sentence encoder states its pooling."""
    try:
        modules = read_json(folder / "modules.json")
        return next(
            (f"{module['path']}/config.json" for module in modules if module["type"].endswith(".Pooling")), None
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("its modules.json is not a list of modules, each with a type and a path") from error


def _published_pooling(file: Path) -> str | list[str]:
    name = f"{file.parent.name}/{file.name}"
    if not file.exists():
        raise ValueError(f"it has no {name}, which states its pooling")
    config = read_json(file)
    config = config if isinstance(config, dict) else {}
    ticked = {_mode(key) for key, value in config.items() if value is True}
    stated = config.get("pooling_mode") or [mode for mode in PUBLISHED_POOLINGS if mode in ticked]
    modes = [_mode(str(mode)) for mode in (stated if isinstance(stated, list) else [stated])]
    if not modes or any(mode not in PUBLISHED_POOLINGS for mode in modes):
        raise ValueError(f"its {name} states no pooling that fpkd knows. Set `pooling`")
    poolings = [PUBLISHED_POOLINGS[mode] for mode in modes]
    return poolings[0] if len(poolings) == 1 else poolings


def _mode(key: str) -> str:
    return key.removeprefix("pooling_mode_").removesuffix("_tokens").removesuffix("_token")


def _has_chat_template(folder: Path) -> bool:
    return (folder / CHAT_FILE).exists() or bool(read_json(folder / "tokenizer_config.json").get("chat_template"))


def read_json(file: Path) -> Any:
    """A file that the model does without is empty."""
    try:
        return json.loads(file.read_bytes()) if file.exists() else {}
    except ValueError as error:
        raise ValueError(f"its {file.name} is not JSON ({error})") from error
