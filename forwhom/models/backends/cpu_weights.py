"""A Llama or T5 model's safetensors, in CTranslate2's format. Its own converter needs torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches NumPy bfloat16
import numpy as np
from ctranslate2 import specs
from numpy.typing import NDArray
from safetensors import safe_open

Array = NDArray[np.floating[Any]]
Weights = Callable[..., Array]  # of the named layers, stacked


def write_converted(folder: Path, config: Any, target: str, *, quantized: bool = False) -> None:
    files: dict[str, Path] = {}
    for file in folder.glob("model*.safetensors"):
        with safe_open(file, "numpy") as stored:
            files |= dict.fromkeys(stored.keys(), file)
    if not files:
        raise ValueError(f"{folder} holds no model.safetensors, and other formats need torch")

    def tensor(name: str) -> Array:
        with safe_open(files[name], "numpy") as stored:  # afresh, or the whole file would stay in memory
            return np.asarray(stored.get_tensor(name))

    def weights(*layers: str) -> Array:
        precision = np.float16 if quantized else np.float32
        return np.concatenate([tensor(f"{layer}.weight") for layer in layers], dtype=precision, casting="unsafe")

    build = {"llama": _llama, "t5": _t5}[config.model_type]
    model = build(config, weights, "lm_head.weight" in files)
    # No token of the model's is special to CTranslate2, since prompts come whole and each call names its ends.
    model.config.bos_token = model.config.eos_token = model.config.unk_token = "0"
    model.validate()
    model.optimize(quantization="int8_float32" if quantized else "float32")
    model.save(target)


def _ids(config: Any) -> list[str]:
    return list(map(str, range(config.vocab_size)))


def _llama(config: Any, weights: Weights, has_head: bool) -> Any:
    heads, shared_heads = config.num_attention_heads, config.num_key_value_heads
    model = specs.TransformerDecoderModelSpec.from_config(
        config.num_hidden_layers,
        heads,
        num_heads_kv=None if shared_heads == heads else shared_heads,
        activation=specs.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,  # all of a head's
        rotary_interleave=False,
        rotary_base=config.rope_parameters["rope_theta"],
    )
    decoder = model.decoder
    decoder.scale_embeddings = False
    decoder.embeddings.weight = weights("model.embed_tokens")
    decoder.projection.weight = weights("lm_head") if has_head else decoder.embeddings.weight
    decoder.layer_norm.gamma = weights("model.norm")
    for number, layer in enumerate(decoder.layer):
        at = f"model.layers.{number}"
        layer.self_attention.layer_norm.gamma = weights(f"{at}.input_layernorm")
        layer.self_attention.linear[0].weight = weights(*(f"{at}.self_attn.{part}_proj" for part in "qkv"))
        layer.self_attention.linear[1].weight = weights(f"{at}.self_attn.o_proj")
        names = "post_attention_layernorm", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"
        _fill_feed_forward(layer.ffn, *(weights(f"{at}.{name}") for name in names))
    model.register_vocabulary(_ids(config))
    model.config.layer_norm_epsilon = config.rms_norm_eps
    return model


def _t5(config: Any, weights: Weights, has_head: bool) -> Any:
    model = specs.TransformerSpec.from_config(
        (config.num_layers, config.num_decoder_layers),
        config.num_heads,
        activation=specs.Activation.GELUTanh,
        ffn_glu=True,
        rms_norm=True,
        relative_attention_bias=True,
    )
    model.encoder.embeddings[0].weight = model.decoder.embeddings.weight = shared = weights("shared")
    model.decoder.projection.weight = weights("lm_head") if has_head else shared
    if config.scale_decoder_outputs:
        model.decoder.scale_outputs = config.d_model**-0.5
    for side, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        stack.scale_embeddings = False
        stack.layer_norm.gamma = weights(f"{side}.final_layer_norm")
        positions = weights(f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias")  # for every block
        for number, layer in enumerate(stack.layer):
            at = f"{side}.block.{number}.layer"
            _fill_attention(layer.self_attention, weights, f"{at}.0", "SelfAttention", ["qkv", "o"])
            layer.self_attention.relative_attention_bias = positions
            layer.self_attention.relative_attention_max_distance = np.int32(config.relative_attention_max_distance)
            if side == "decoder":
                _fill_attention(layer.attention, weights, f"{at}.1", "EncDecAttention", ["q", "kv", "o"])
            names = "layer_norm", "DenseReluDense.wi_0", "DenseReluDense.wi_1", "DenseReluDense.wo"
            _fill_feed_forward(layer.ffn, *(weights(f"{at}.{1 + (side == 'decoder')}.{name}") for name in names))
    model.register_source_vocabulary(_ids(config))
    model.register_target_vocabulary(_ids(config))
    model.config.decoder_start_token = str(config.decoder_start_token_id)
    model.config.layer_norm_epsilon = config.layer_norm_epsilon
    return model


def _fill_attention(attention: Any, weights: Weights, layer: str, kind: str, fused: list[str]) -> None:
    attention.queries_scale = 1.0  # T5 does not scale them
    attention.layer_norm.gamma = weights(f"{layer}.layer_norm")
    for linear, parts in zip(attention.linear, fused, strict=True):
        linear.weight = weights(*(f"{layer}.{kind}.{part}" for part in parts))


def _fill_feed_forward(block: Any, norm: Array, gate: Array, up: Array, down: Array) -> None:
    block.layer_norm.gamma = norm
    block.linear_0.weight, block.linear_0_noact.weight, block.linear_1.weight = gate, up, down
