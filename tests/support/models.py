"""Tiny, randomly initialised models, saved the way the real checkpoints are."""

import json

import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

from fpkd.synthetic.script import LINES

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
SPEECH = SMALL | {"conv_dim": [16] * 7, "num_conv_pos_embedding_groups": 2}
VISION = SMALL | {"image_size": 64, "patch_size": 16}
CLIP_TEXT = SMALL | {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
WHISPER = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1}
WHISPER |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}

ARCHITECTURES = {
    "roberta": lambda: hf.RobertaModel(hf.RobertaConfig(vocab_size=600, max_position_embeddings=130, **SMALL)),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(vocab_size=600, **SMALL)),
    "data2vec": lambda: hf.Data2VecAudioForCTC(hf.Data2VecAudioConfig(**SPEECH)),
    "wav2vec2": lambda: hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**SPEECH)),
    "hubert": lambda: hf.HubertModel(hf.HubertConfig(**SPEECH)),
    "wavlm": lambda: hf.WavLMModel(hf.WavLMConfig(**SPEECH)),
    "whisper": lambda: hf.WhisperForConditionalGeneration(hf.WhisperConfig(**WHISPER)),
    "timesformer": lambda: hf.TimesformerForVideoClassification(hf.TimesformerConfig(**SMALL | {"patch_size": 56})),
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**VISION)),
    "dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(**SMALL | {"patch_size": 56})),
    "clip": lambda: hf.CLIPModel(hf.CLIPConfig(text_config=CLIP_TEXT, vision_config=VISION)),
}


def save_model(folder, architecture, seed=0, build=None):
    """Like the paper's checkpoints: pytorch_model.bin and no safetensors, vocab.json and no tokenizer.json."""
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(seed)
    model = (build or ARCHITECTURES[architecture])()
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    lines = [line for group in LINES.values() for line in group]
    if architecture == "roberta":
        tokenizer = ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        tokenizer.train_from_iterator(lines, vocab_size=600, special_tokens=special, show_progress=False)
        tokenizer.save_model(str(folder))
    elif architecture == "bert":
        words = sorted({word.strip(".,!?").lower() for line in lines for word in line.split()})
        (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]))
    elif architecture == "whisper":
        hf.WhisperFeatureExtractor().save_pretrained(folder)
    elif architecture in ("data2vec", "wav2vec2", "hubert", "wavlm"):
        hf.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    else:
        (folder / "preprocessor_config.json").write_text(
            json.dumps({"image_mean": [0.45] * 3, "image_std": [0.225] * 3})
        )
    return folder


def write_encoders(path, preset="paper", **tables):
    """A TOML file. A table is a dict of settings, or just the model."""
    lines = [f'preset = "{preset}"']
    for modality, table in tables.items():
        table = table if isinstance(table, dict) else {"model": table}
        lines += [f"[{modality}]", *(f"{name} = {json.dumps(value, default=str)}" for name, value in table.items())]
    path.write_text("\n".join(lines))
    return path
