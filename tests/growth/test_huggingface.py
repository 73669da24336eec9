import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import jumpboard as jb
from jumpboard.growth import residual_block
from jumpboard.growth.plumbing import batches
from jumpboard.growth.plumbing.losses import mean_loss
from tests.growth.helpers import built, cross_entropy, example_gradients, examples, mean_over_pairs

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = TEXT | {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 8}
WINDOWS = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}
DECODERS = {
    "gpt2": TEXT,
    "gpt_neox": TEXT | {"intermediate_size": 32},
    "llama": LLAMA,
    "qwen2": LLAMA | WINDOWS | {"use_sliding_window": True},
    "gemma2": LLAMA | WINDOWS,
    "olmo2": LLAMA,
    "opt": TEXT | {"ffn_dim": 32, "word_embed_proj_dim": 16},
    "gpt_neo": TEXT
    | {"attention_types": [[["local", "global"], 1]], "window_size": 3, "max_position_embeddings": 32},
}
IDS = torch.randint(3, 50, (8, 7), generator=torch.Generator().manual_seed(0))
TEXTS = [{"input_ids": IDS, "labels": IDS}]


def make(task, kind, settings):
    config = transformers.AutoConfig.for_model(kind, **settings)
    return built(getattr(transformers, f"AutoModelFor{task}").from_config, config).eval()


def decoder(kind="gpt2", **settings):
    return make("CausalLM", kind, DECODERS[kind] | settings)


def check_growth(model, data, site, losses_of):
    """The probe measures the layer that is grown, which changes nothing until it jumps."""
    grown = jb.grow(model, site, data)
    logits = grown(**data[0]).logits
    assert torch.equal(logits, model(**data[0]).logits)
    row = jb.probe(model, data, sites=[site]).table.loc[site]
    assert abs(row.signal - mean_over_pairs(example_gradients(grown, losses_of(logits)))) < 1e-3 * row.plug_in
    jumped = jb.jump(model, site, data)
    assert mean_loss(jumped, data) < mean_loss(model, data)
    return jumped


def check_reloads(jumped, data, folder):
    jumped.save_pretrained(folder)
    loaded = type(jumped).from_pretrained(folder)
    assert not any(type(module).__module__.startswith("jumpboard") for module in jumped.modules())
    torch.testing.assert_close(loaded(**data[0]).logits, jumped(**data[0]).logits)


def next_token(logits):
    return cross_entropy(logits[:, :-1].mT, IDS[:, 1:]).mean(1)


@pytest.mark.parametrize("kind", DECODERS)
def test_a_decoder_gains_its_own_layer(kind, tmp_path):
    model = decoder(kind)
    config = model.config.to_dict()
    first, _ = jb.probe(model, TEXTS).table.index
    jumped = check_growth(model, TEXTS, first, next_token)
    assert (model.config.to_dict(), jumped.config.num_hidden_layers) == (config, 3)
    twice = jb.jump(jumped, first, TEXTS, step=1e-3)
    assert [type(layer) for layer in jb.added_blocks(twice).values()] == [
        type(model.get_submodule(first))
    ] * 2
    check_reloads(twice, TEXTS, tmp_path)
    greedy = {"inputs": IDS[:2], "max_new_tokens": 4, "do_sample": False}
    assert torch.equal(jb.grow(model, first, TEXTS).generate(**greedy), model.generate(**greedy))
    cached, fresh = (
        twice.generate(**greedy, use_cache=on, output_logits=True, return_dict_in_generate=True).logits
        for on in (True, False)
    )
    torch.testing.assert_close(cached, fresh, atol=1e-4, rtol=1e-4)


def test_a_list_per_layer_grows_with_the_model():
    grown = jb.grow(decoder("qwen2"), "model.layers.0", TEXTS)
    assert grown.config.layer_types == ["sliding_attention", "sliding_attention", "full_attention"]


def test_a_vision_transformer_gains_its_own_layer(tmp_path):
    settings = SIZES | {"intermediate_size": 32, "image_size": 16, "patch_size": 8, "num_labels": 3}
    model, (x, y) = make("ImageClassification", "vit", settings), examples(8, (3, 16, 16))
    data = [{"pixel_values": x, "labels": y}]
    site = jb.probe(model, data).table.index[-1]
    check_reloads(check_growth(model, data, site, lambda logits: cross_entropy(logits, y)), data, tmp_path)


def test_t5_hands_its_position_bias_to_the_new_layer(tmp_path):
    model = make(
        "Seq2SeqLM",
        "t5",
        TEXT | {"d_kv": 8, "d_ff": 32, "num_decoder_layers": 2, "decoder_start_token_id": 0},
    )
    jumped = check_growth(
        model, TEXTS, "encoder.block.0", lambda logits: cross_entropy(logits.mT, IDS).mean(1)
    )
    check_reloads(jumped, TEXTS, tmp_path)


def test_post_norm_gets_the_generic_block_and_is_never_saved_without_it(tmp_path):
    model, y = make("SequenceClassification", "bert", TEXT | {"intermediate_size": 32}), IDS[:, 0] % 2
    data = [{"input_ids": IDS, "labels": y}]
    assert "post-norm" in " ".join(repr(jb.probe(model, data)).split())
    jumped = check_growth(model, data, "bert.encoder.layer.0", lambda logits: cross_entropy(logits, y))
    torch.save(jumped, tmp_path / "whole.pt")
    loaded = torch.load(tmp_path / "whole.pt", weights_only=False)
    assert torch.equal(loaded(IDS).logits, jumped(IDS).logits)
    for part in jumped, loaded, copy.deepcopy(jumped).bert:
        with pytest.raises(ValueError, match=r"from_pretrained would drop it.*torch\.save"):
            part.save_pretrained(tmp_path / "lost")
    assert not (tmp_path / "lost").exists()
    model.save_pretrained(tmp_path / "old")


def test_layers_that_depend_on_their_position_get_the_generic_block():
    model = decoder(scale_attn_by_inverse_layer_idx=True)
    assert list(jb.added_blocks(check_growth(model, TEXTS, "transformer.h.0", next_token))) == [
        "transformer.h.0.grown0"
    ]


@pytest.mark.parametrize("kind", ["gemma2", "olmo2"])
def test_a_small_update_changes_little_where_a_branch_ends_in_a_normalisation(kind):
    model = decoder(kind)
    grown = jb.grow(model, "model.layers.0", TEXTS)
    grown(**TEXTS[0]).loss.backward()
    torch.optim.AdamW(grown.model.layers[1].parameters()).step()
    before, after = (each(IDS).logits for each in (model, grown))
    assert 0 < (after - before).norm() < 0.1 * before.norm()


def test_a_stock_loss_gets_the_logits_and_the_shifted_labels():
    for loss_fn in (
        torch.nn.CrossEntropyLoss(reduction="none"),
        partial(functional.cross_entropy, reduction="none"),
    ):
        assert mean_loss(decoder(), TEXTS, loss_fn) == pytest.approx(decoder()(**TEXTS[0]).loss.item(), 1e-5)


def test_the_generic_block_keeps_a_decoder_causal():
    jumped = jb.jump(decoder(), "transformer.h.0", TEXTS, block=residual_block)
    torch.testing.assert_close(jumped(IDS).logits[:, :4], jumped(IDS[:, :4]).logits)


def test_the_default_loss_is_the_models_own():
    masked = make("MaskedLM", "bert", TEXT | {"intermediate_size": 32})
    for model in (decoder(), masked):
        expected = pytest.approx(model(**TEXTS[0]).loss.item(), 1e-5)
        assert mean_loss(model, TEXTS) == mean_loss(model, [(IDS, IDS)]) == expected
    assert mean_loss(decoder(), [(IDS[:, :-1], IDS[:, 1:])]) == pytest.approx(
        mean_loss(decoder(), TEXTS), 1e-5
    )


@pytest.mark.parametrize("sides", [(0, 3), (15, 0)], ids=["right", "left"])
@pytest.mark.parametrize("label", [-100, 0])
def test_padding_counts_for_nothing(sides, label):
    padded = {
        "input_ids": functional.pad(IDS, sides),
        "attention_mask": functional.pad(torch.ones_like(IDS), sides),
        "labels": functional.pad(IDS, sides, value=label),
    }
    unlabelled = padded | {"labels": torch.full_like(padded["labels"], -100)}
    table = jb.probe(decoder(), [padded, unlabelled]).table
    np.testing.assert_allclose(table, jb.probe(decoder(), TEXTS).table, 1e-3)


def test_checkpointing_cut_batches_and_wrappers_change_nothing(monkeypatch):
    model = decoder("llama")
    expected = jb.probe(model, TEXTS).table
    np.testing.assert_allclose(
        jb.probe(torch.nn.Sequential(model), [(IDS, IDS)]).table.raw_norm, expected.raw_norm, 1e-4
    )
    model.train().gradient_checkpointing_enable()
    monkeypatch.setattr(batches, "CPU_TOKENS", 21)
    np.testing.assert_allclose(jb.probe(model, TEXTS).table, expected, 1e-3)
    grown = jb.grow(model, "model.layers.0", TEXTS)
    assert grown.model.layers[1].gradient_checkpointing
    assert jb.certify(model, grown, TEXTS).examples == len(IDS)


def test_growth_in_place_in_half_precision_with_hidden_states():
    model = decoder("llama").bfloat16()
    before, state = model(IDS, output_hidden_states=True), torch.get_rng_state()
    jb.grow(model, "model.layers.0", TEXTS, inplace=True)
    after = copy.deepcopy(model)(IDS, output_hidden_states=True)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(after.logits, before.logits)
    assert len(after.hidden_states) == len(before.hidden_states) + 1
    assert {(p.dtype, p.requires_grad) for p in model.parameters()} == {(torch.bfloat16, True)}


def test_growth_in_place_leaves_a_shared_config_alone():
    model = decoder()
    other, layers = type(model)(model.config), model.config.n_layer
    ids = torch.arange(24).view(4, 6)
    jb.grow(model, "transformer.h.0", [{"input_ids": ids}], inplace=True)
    assert (other.config.n_layer, model.config.n_layer) == (layers, layers + 1)
    assert model.transformer.config is model.config


@pytest.mark.parametrize("method", ["lora", "prompts"])
def test_adapters_come_after_growth(method):
    peft = pytest.importorskip("peft")
    config = {
        "lora": peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True),
        "prompts": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    }[method]
    adapted = peft.get_peft_model(decoder(), config)
    site = next(name for name, _ in adapted.named_modules() if name.endswith("h.0"))
    with pytest.raises(ValueError, match="Grow the base model first"):
        jb.grow(adapted, site, [{"input_ids": torch.arange(24).view(4, 6)}])


def test_a_newton_jump_moves_the_models_own_layer_downhill():
    ids = torch.randint(4, (60, 6), generator=torch.Generator().manual_seed(0))
    train, test = ([{"input_ids": part, "labels": part}] for part in ids.split(30))
    model = decoder()
    assert (
        mean_loss(jb.jump(model, "transformer.h.0", train, direction="newton"), test)
        < mean_loss(model, test) - 0.1
    )
