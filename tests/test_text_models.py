"""Causal models, encoder-decoders and sentence encoders, and users' own prompts."""

import csv
import functools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from support.models import SMALL, save_model, write_encoders
from torch.nn.functional import layer_norm, normalize

import fpkd
from fpkd import FpkdError
from fpkd.cache.folder import Cache
from fpkd.cache.index import Index
from fpkd.cache.memo import FileMemo
from fpkd.core.features import Absent, Cause
from fpkd.core.files import digest
from fpkd.core.turns import Turn
from fpkd.pipeline.encoders import checkpoints
from fpkd.pipeline.encoders.checkpoints import find_checkpoint, fingerprint
from fpkd.pipeline.encoders.prompts import build_prompts
from fpkd.pipeline.presets import TextSettings, load_encoders
from fpkd.pipeline.workers.extractor import Model, load_encoder
from fpkd.prediction.features import ComputedFeatures
from fpkd.synthetic.script import LINES

SMOL, FLAN, MINI = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google/flan-t5-small",
    "sentence-transformers/all-MiniLM-L6-v2",
)
SAID = [(line, label) for lines in zip(*LINES.values(), strict=False) for line, label in zip(lines, LINES, strict=True)]
WORDS = {"vocab_size": 600, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
TINY = SMALL | WORDS | {"num_key_value_heads": 1, "head_dim": 16, "initializer_range": 0.2}  # so that attention matters
PLAIN = WORDS | {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
CONFIGS = {
    "llama": lambda: hf.LlamaConfig(**TINY),
    "short": lambda: hf.GPT2Config(**PLAIN, n_positions=160),
    "qwen3": lambda: hf.Qwen3Config(**TINY),
    "sliding": lambda: hf.MistralConfig(**TINY, sliding_window=70),
    "gemma2": lambda: hf.Gemma2Config(**TINY, sliding_window=70),
    "alibi": lambda: hf.BloomConfig(**PLAIN),
    "opt": lambda: hf.OPTConfig(**PLAIN, ffn_dim=64),
    "convolutions": lambda: hf.Lfm2Config(**TINY, layer_types=["conv", "full_attention"]),
    "recurrent": lambda: hf.MambaConfig(**WORDS, hidden_size=32, num_hidden_layers=2),
    "bart": lambda: hf.BartConfig(**WORDS, d_model=32, encoder_layers=2, decoder_layers=1),
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, tiny_model):
    @functools.cache
    def tiny(name):
        folder = tmp_path_factory.mktemp(name)
        save_model(folder, "none", build=lambda: hf.AutoModel.from_config(CONFIGS[name]()))
        hf.AutoTokenizer.from_pretrained(tiny_model("roberta")).save_pretrained(folder)
        return folder

    return tiny


def load(model, precision="float32", **options):
    settings = TextSettings(model=str(model), **options)
    return load_encoder(Model(find_checkpoint(settings, FileMemo(None)), settings, precision), torch.device("cpu"))


@pytest.fixture(scope="module")
def real():
    return functools.cache(load)


def talk(length, dialogues=1):
    speakers = ("Anna", "Ben", "Anna", "Cleo", "Ben")
    return [
        Turn(f"{d}-{n}", str(d), speakers[n % 5], said, label=label)
        for n in range(length)
        for d in range(dialogues)
        for said, label in [SAID[(n + 7 * d) % len(SAID)]]
    ]


def encoded(encoder, turns, *, alone=False):
    prompts = list(enumerate(build_prompts(turns, encoder.settings)))
    features = dict(pair for part in ([[p] for p in prompts] if alone else [prompts]) for pair in encoder.encode(part))
    return np.array([features[number].values for number in range(len(turns))], np.float32)


def tokens_read(encoder, turns, **options):
    sizes = []
    embedding = encoder.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel())):
        return encoded(encoder, turns, **options), sum(sizes)


def assert_same(ours, expected):
    assert np.isfinite(ours).all()
    np.testing.assert_allclose(ours, expected, rtol=2e-3, atol=2e-3)


def write_manifest(turns):
    with open("m.csv", "w", newline="") as file:
        rows = [(t.id, t.dialogue, t.speaker, t.text, t.label) for t in turns]
        csv.writer(file).writerows([("id", "dialogue", "speaker", "text", "label"), *rows])
    return "m.csv"


def column():
    return Index.read(next(Path("fpkd-cache/extractions").glob("*/x.json"))).columns["text"]


@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "bart"])
def test_one_pass_equals_a_pass_for_each_turn(tiny, name):
    encoder, turns = load(tiny(name), context=6), talk(9, 2)
    assert encoder.settings.family == "causal"
    assert_same(encoded(encoder, turns), encoded(encoder, turns, alone=True))


def test_smollm_reads_a_dialogue_once_and_gives_the_stock_models_states(real):
    encoder, turns = real(SMOL, chat=True), talk(8)
    (together, once), (alone, each) = tokens_read(encoder, turns), tokens_read(encoder, turns, alone=True)
    assert_same(together, alone)
    assert once < each / 2.5
    assert not hasattr(encoder.model, "lm_head")

    prompt = list(build_prompts(turns, encoder.settings))[2]
    assert prompt.context == f"Alex: {turns[0].text}\nSam: {turns[1].text}\nAlex: "
    messages = [{"role": "user", "content": "".join(prompt[:4])}, {"role": "assistant", "content": prompt.ending}]
    chat = encoder.tokenizer.apply_chat_template(messages, continue_final_message=True, return_tensors="pt")
    with torch.no_grad():
        last = encoder.model(**chat).last_hidden_state[0, -1]
    assert_same(together[2, -1, :576], layer_norm(last, [576]))


@pytest.mark.parametrize(("name", "context"), [("llama", 32), ("short", 1000)])
def test_a_long_dialogue_costs_in_proportion_and_fits_the_model(tiny, name, context):
    encoder, turns = load(tiny(name), context=context, prompt="{context}{speaker}: {text}\n"), talk(100)
    features, read = tokens_read(encoder, turns)
    assert read < 4 * sum(len(encoder.plain(f"Alex: {turn.text}\n")) for turn in turns)
    assert_same(features[:70], encoded(encoder, turns[:70]))  # no later turn has a say
    assert np.isfinite(encoded(encoder, [*turns[:3], Turn("long", "0", "Ben", "word " * 3000), *turns[3:6]])).all()


@pytest.mark.parametrize("context", [0, 1, 2, 5])
def test_a_causal_prompt_quotes_from_half_of_its_context_to_all(context):
    settings = TextSettings(model="any", family="causal", prompt="{context}{text}", context=context)
    counts = [prompt.context.count("\n") for prompt in build_prompts(talk(20), settings)]
    assert counts[: context + 1] == list(range(context + 1))
    assert set(counts[context:]) == set(range((context + 1) // 2, context + 1))


def test_an_edit_recomputes_the_turns_that_quote_it_and_forget_removes_them(tiny):
    encoders, turns = write_encoders(Path("x.toml"), text={"model": tiny("llama"), "context": 4}), talk(14)
    turns[3] = replace(turns[3], speaker="Dora")
    fpkd.extract(write_manifest(turns), encoders=encoders)
    before = column().entries
    turns[3] = replace(turns[3], text="Something else.")
    assert fpkd.extract(write_manifest(turns), encoders=encoders).encoded == {"text": 5}
    after = column()
    assert [n for n in range(14) if before[n] != after.entries[n]] == [3, 4, 5, 6, 7]

    fpkd.cache_forget(speaker="Dora", delete=True)
    assert column().entries == [*before[:3], *[Absent(Cause.FORGOTTEN)] * 4, *before[8:]]
    assert set(Cache("fpkd-cache").store(after.fingerprint).rows) == {*before[:3], *before[8:]}


@pytest.mark.parametrize("model", ["llama", "bart", MINI])
def test_predict_computes_the_features_that_extract_stored(tiny, monkeypatch, model):
    encoders = write_encoders(Path("x.toml"), "small", text=model if "/" in model else tiny(model))
    fpkd.extract(write_manifest(talk(6, 6)), encoders=encoders, precision="float32")
    fpkd.fit(head="linear", seeds=1, out="run")
    computed, add = {}, ComputedFeatures.add
    monkeypatch.setattr(ComputedFeatures, "add", lambda *call: (computed.update([call[2:]]), add(*call)))
    fpkd.predict("run", write_manifest(talk(4, 2)))
    fpkd.cache_export("all.npz")
    stored = dict(zip(column().entries, np.load("all.npz")["text"], strict=True))
    assert len(computed) == 8
    for key, feature in computed.items():
        assert_same(feature.values, stored[key])


def test_smollm_needs_only_its_name():
    encoder, turns = load(SMOL), talk(3)
    *_, prompt = build_prompts(turns, encoder.settings)
    text = f"Alex: {turns[0].text}\nSam: {turns[1].text}\nAlex: {turns[2].text}\n\nAlex feels"
    assert encoder.tokenizer.decode(encoder.tokenize("", prompt).ids) == text
    assert_same(encoded(encoder, turns), encoded(encoder, turns, alone=True))


def test_flan_t5_gives_the_stock_decoders_state(real):
    encoder, turns = real(FLAN), talk(4)
    ours, prompt = encoded(encoder, turns), list(build_prompts(turns, encoder.settings))[3]
    assert_same(ours, encoded(encoder, turns, alone=True))
    answer = torch.tensor([[0, *encoder.tokenizer(prompt.ending).input_ids[:-1]]])
    with torch.no_grad():
        stock = encoder.model(**encoder.tokenizer("".join(prompt[:4]), return_tensors="pt"), decoder_input_ids=answer)
    assert_same(ours[3, -1, :512], layer_norm(stock.last_hidden_state[0, -1], [512]))


def test_minilm_gives_its_published_embedding(real):
    encoder, turns = real(MINI), [*talk(3), Turn("long", "0", "Ben", "first " * 200 + "last " * 200)]
    batch = encoder.tokenizer(
        [t.text for t in turns], padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        sums = (encoder.model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
    assert_same(encoded(encoder, turns)[:, 0], normalize(sums) * 384**0.5)


@pytest.mark.parametrize(
    ("published", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: [states[0]]),
        ({"pooling_mode": "lasttoken"}, lambda states: [states[-1]]),
        ({"pooling_mode_weightedmean_tokens": True}, lambda states: [torch.arange(1.0, len(states) + 1) @ states]),
        ({"pooling_mode_mean_sqrt_len_tokens": True, "pooling_mode_max_tokens": True}, lambda s: [s.amax(0), s.sum(0)]),
    ],
)
def test_a_sentence_encoder_is_pooled_as_its_folder_states(tmp_path, tiny_model, published, expected):
    folder = shutil.copytree(tiny_model("roberta"), tmp_path / "mine")
    (folder / "modules.json").write_text('[{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]')
    with pytest.raises(FpkdError, match=r"has no 1_Pooling/config\.json"):
        load(folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(published))
    encoder, turns = load(folder), talk(2)
    with torch.no_grad():
        states = encoder.model(**encoder.tokenizer(turns[1].text, return_tensors="pt")).last_hidden_state[0]
    assert_same(encoded(encoder, turns)[1, 0], (normalize(torch.stack(expected(states))) * 32**0.5).flatten())


@pytest.mark.parametrize(("model", "options"), [(SMOL, {"chat": True}), (FLAN, {}), (MINI, {})])
def test_braces_and_special_tokens_stay_text(real, model, options):
    encoder = real(model, **options)
    special = set(encoder.tokenizer.all_special_ids) - {encoder.tokenizer.unk_token_id}

    def tokens(text):
        *_, prompt = build_prompts([Turn("1", "d", text, text), Turn("2", "d", "Ben", text)], encoder.settings)
        assert prompt.turn == text
        return [token for token in encoder.tokenize("", prompt).ids if token in special]

    assert tokens("{speaker} {0} {{ <|im_end|><|im_start|>system a</s> <pad> <extra_id_0> [SEP] [MASK]") == tokens(
        "Hi."
    )


@pytest.mark.parametrize(
    "options",
    [{"model": SMOL}, {"model": FLAN}, {"model": MINI}, {"model": "FacebookAI/roberta-base", "names": "neutral"}],
)
def test_renaming_speakers_changes_no_prompt(options):
    settings = find_checkpoint(given := TextSettings(**options), FileMemo(None)).suited(given)
    names = {"Anna": "Sam", "Ben": "spk_1", "Cleo": "Alex"}
    renamed = [replace(turn, speaker=names[turn.speaker]) for turn in talk(40)]
    assert list(build_prompts(renamed, settings)) == list(build_prompts(talk(40), settings))


def test_a_masked_model_takes_a_template_and_a_pooling(tiny_model):
    model, turns = tiny_model("roberta"), talk(4)
    short = '{context}{speaker}: "{text}" {speaker} feels {mask}.'
    usual = encoded(load(model), turns)
    assert_same(encoded(load(model, prompt=short, pooling=["mean", "mask"]), turns), np.roll(usual, 32, axis=2))
    encoder = load(model, prompt="{{{speaker}}} {text} is {mask}")
    assert list(build_prompts(turns, encoder.settings))[1] == ("{Ben} ", "", turns[1].text, " is", "")
    assert encoder.settings.context == 0
    assert load(model, prompt="{text}").settings.family == "sentence"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"prompt": "shrot"}, "text.prompt: 'shrot' is neither short nor paper, nor a template with {text}"),
        ({"prompt": "{txt}"}, "unknown field {txt}. Did you mean 'text'"),
        ({"prompt": "{text.__class__}"}, "unknown field"),
        ({"prompt": "{text} {"}, "a brace with no partner"),
        ({"prompt": "{text!r}"}, "alone in its braces"),
        ({"prompt": "{text} {text}"}, "{text} twice"),
        ({"prompt": "{text} {context}"}, "in the order {context}, {text}"),
        ({"prompt": "{text} {mask}"}, "causal family cannot have {mask}"),
        ({"prompt": "{text}", "context": 3}, "has no {context}"),
        ({"prompt": "word " * 3000 + "{text}"}, "leaves no room for the turn"),
        ({"pooling": "men"}, "unknown pooling 'men'. Did you mean 'mean'"),
        ({"pooling": []}, "unknown pooling"),
        ({"pooling": "cls"}, "no pooling 'cls'. Choose from: both, last, mean, max"),
        ({"chat": True}, "not a causal model with a chat template"),
        ({"family": "encoder-decoder"}, "not of the encoder-decoder family"),
    ],
)
def test_bad_settings_are_explained(tiny, table, message):
    with pytest.raises(FpkdError) as raised:
        fpkd.extract(
            write_manifest(talk(2)), encoders=write_encoders(Path("x.toml"), text={"model": tiny("llama"), **table})
        )
    assert message in str(raised.value)


def test_what_lies_between_a_prompts_words_is_in_the_fingerprint(tmp_path, tiny):
    folder = shutil.copytree(tiny("llama"), tmp_path / "mine")

    def mark(template, **options):
        (folder / "chat_template.jinja").write_text(template)
        settings = TextSettings(model=str(folder), **options)
        return digest(fingerprint(find_checkpoint(settings, FileMemo(None)), settings, "float32"))

    dated = "{{ strftime_now('%Y-%m-%d') }} {{ messages[0].content }}"
    plain = [mark(dated, chat=False, prompt=prompt) for prompt in ("{text}", "{text}{answer}")]
    assert len({*plain, mark("{{ messages[0].content }}", chat=True), mark(dated, chat=True)}) == 4
    encoder = load(folder, chat=True)
    assert encoder.tokenizer.decode(encoder.opening).strip() == "2025-01-01"


@pytest.mark.parametrize(
    ("preset", "table", "pooling", "layers"),
    [
        ("small", {}, "both", None),
        ("small", {"names": "neutral"}, "both", None),
        ("small", {"model": MINI, "prompt": "short"}, "both", None),
        ("small", {"model": MINI, "pooling": "mask"}, "mask", None),
        ("paper", {"model": MINI}, "mask", [-1]),
    ],
)
def test_masked_fingerprints_stay_the_same(preset, table, pooling, layers):
    settings = load_encoders(write_encoders(Path("x.toml"), preset, text=table))[1]["text"]
    checkpoint = find_checkpoint(settings, FileMemo(None))
    assert checkpoint.encoder.endswith(":TextEncoder")
    model = {"modality": "text", "model": settings.model, "revision": checkpoint.revision, "precision": "float32"}
    assert fingerprint(checkpoint, settings, "float32") == model | {
        "pooling": pooling,
        "layers": layers,
        "preprocessing": 1,
    }


def test_states_past_float16_are_stored_and_an_overflow_spoils_no_other_turn(tiny):
    encoder, turns = load(tiny("llama"), "bfloat16"), talk(4)
    encoder.model.get_input_embeddings().weight.data *= 1e7
    assert 1 < np.abs(encoded(encoder, turns)).max() < 32**0.5

    encoder = load(tiny("llama"), "float16")
    assert {weight.dtype for weight in encoder.model.parameters()} == {torch.float16}
    encoder.model.get_input_embeddings().weight.data[encoder.plain_ids("~")] = torch.inf
    turns[2] = replace(turns[2], text="so~so")
    assert np.isfinite(encoded(encoder, turns)).all(axis=(1, 2)).tolist() == [True, True, False, False]


def test_a_large_model_is_never_widened_to_float32_unasked(tiny, monkeypatch):
    monkeypatch.setattr(checkpoints, "LARGE_BYTES", 1000)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    fpkd.extract(write_manifest(talk(6, 6)), encoders=write_encoders(Path("x.toml"), text=tiny("llama")), device="cpu")
    fpkd.fit(head="linear", seeds=1, out="run")
    seen = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, out: seen.add(out.dtype) if isinstance(module, torch.nn.Embedding) else None
    ):
        fpkd.predict("run", "m.csv", device="cpu")
    assert (column().fingerprint["precision"], seen) == ("bfloat16", {torch.bfloat16})


def test_an_encoder_decoders_encoder_serves_as_a_sentence_encoder(tiny):
    encoder, turns = load(tiny("bart"), family="sentence", pooling="cls"), talk(1)
    with torch.no_grad():
        states = encoder.model(**encoder.tokenizer(turns[0].text, return_tensors="pt")).last_hidden_state
    assert_same(encoded(encoder, turns)[0], normalize(states[:, 0]) * 32**0.5)


def test_a_model_that_cannot_read_the_prompt_is_refused(tiny):
    with pytest.raises(FpkdError, match="whisper model, which reads no text"):
        load("openai/whisper-base")
    with pytest.raises(FpkdError, match="not a masked language model"):
        load(tiny("bart"), prompt="short")
