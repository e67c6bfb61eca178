"""The shrunk configs that tools/family_reference.py records.

Each starts from a published config, or where none is at hand from the defaults of transformers. Heads keep
their sizes. Windows, caps, limits and trained lengths shrink, so that 300 tokens of a small model feel them.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Config = dict[str, Any]


@dataclass
class Family:
    model_class: str
    config: Config
    # Whether to save under the names of published checkpoints, or under those that transformers 5 uses in memory.
    original_names: bool = True
    # Whether Radish gets the config in its published form, or as transformers saves it.
    keeps_config: bool = True
    quantisation: Config = field(default_factory=dict)
    # These are keyed by patterns for tensors' names.
    gains: dict[str, float] = field(default_factory=dict)
    spreads: dict[str, tuple[float, float]] = field(default_factory=dict)


SMALL = {
    "hidden_size": 96,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 1024,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
WINDOW = {"sliding_window": 70}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"]}
SMALL_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def published(name: str) -> Config:
    config: Config = json.loads(Path(f"internal/testutil/testmodel/published/{name}.json").read_text())
    for part in (config, config.get("text_config", {})):
        part.pop("quantization_config", None)
    return config


def shrunk(config: Config, **changes: Any) -> Config:
    return config | SMALL | changes


def wrapped(config: Config, vision: Config, **changes: Any) -> Config:
    return config | {"text_config": shrunk(config["text_config"], **changes), "vision_config": vision}


def of_type(model_type: str, **fields: Any) -> Config:
    return {"model_type": model_type, "dtype": "bfloat16"} | fields


def yarn(config: Config) -> Config:
    scaling: Config = config["rope_scaling"]
    return scaling | {"original_max_position_embeddings": 64}


def qwen_vl(name: str, **changes: Any) -> Config:
    config = published(name)
    vision: Config = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 96}
    vision |= {"deepstack_visual_indexes": [], "num_position_embeddings": 4, "patch_size": 2}
    return wrapped(config, config["vision_config"] | vision, **changes)


def mixed_precision(fp8: list[str], nvfp4: list[str]) -> Config:
    layers = {module: {"quant_algo": "FP8"} for module in fp8} | {module: {"quant_algo": "W4A16_NVFP4"} for module in nvfp4}
    return {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": layers}


def qwen_mixed_precision() -> Config:
    """NVIDIA's Qwen3.6 has its attention and DeltaNet in FP8, and its experts and head in NVFP4."""
    fp8 = [f"0.linear_attn.{name}" for name in ("in_proj_qkv", "in_proj_z", "out_proj")]
    fp8 += [f"1.self_attn.{name}_proj" for name in "qkvo"]
    nvfp4 = [f"{layer}.mlp.{name}" for layer in (0, 1) for name in ("experts", "shared_expert")]
    layers = "model.language_model.layers."
    return mixed_precision([layers + name for name in fp8], [layers + name for name in nvfp4] + ["lm_head"])


PACKED_INT4 = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {
        "group_0": {"targets": ["re:.*_proj.*"], "weights": {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 16}}
    },
}
QWEN_EXPERTS = {"num_experts": 12, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
QWEN3_MOE = published("Qwen3-30B-A3B")
GRANITE = published("granite-3.1-1b-a400m-instruct")
GRANITE_GAINS = {"q_proj": 16.0, "o_proj|down_proj|output_linear": 16.0, "embed_tokens": 4.0}
GPT_OSS = published("gpt-oss-20b")
GPT_OSS = shrunk(GPT_OSS, **WINDOW, **ALTERNATING, rope_scaling=yarn(GPT_OSS), num_local_experts=8, swiglu_limit=1.5)
GPT_OSS_SPREADS = {"sinks": (5.0, 2.0)}
MINISTRAL_ROPE = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "original_max_position_embeddings": 64}
MINISTRAL_ROPE |= {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.2}
GEMMA3 = shrunk(of_type("gemma3_text"), **WINDOW, sliding_window_pattern=2, query_pre_attn_scalar=96)
GEMMA3_SPREADS = {"norm": (0.0, 0.5)}
GEMMA4 = published("gemma-4-26B-A4B")
GEMMA4_TEXT = WINDOW | ALTERNATING | {"num_key_value_heads": 2, "num_global_key_value_heads": 1, "final_logit_softcapping": 4.0}
GEMMA4_EXPERTS = {"num_experts": 12, "top_k_experts": 4, "moe_intermediate_size": 48}
GEMMA4_VISION = GEMMA4["vision_config"] | SMALL_VISION | {"num_key_value_heads": 2, "position_embedding_size": 4, "patch_size": 2}
GEMMA4_SPREADS = {"k_norm": (0.125, 0.0625), "layer_scalar": (0.5, 0.125)}
GEMMA_GAINS = {"embed_tokens": 1.0, "router": 16.0}
LATENT = {"num_key_value_heads": 2, "q_lora_rank": 48, "first_k_dense_replace": 1, "moe_intermediate_size": 32}
LATENT |= {"n_routed_experts": 16, "num_experts_per_tok": 4}
DEEPSEEK = published("DeepSeek-V3")
DEEPSEEK = shrunk(DEEPSEEK, **LATENT, n_group=4, topk_group=2, rope_scaling=yarn(DEEPSEEK))
KIMI_VISION = SMALL_VISION | {"patch_size": 2, "pos_emb_height": 2, "pos_emb_width": 2}
LATENT_GAINS = {"q_proj|q_b_proj": 1.0}
DELTA_NET: Config = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "layer_types": ["linear_attention", "full_attention"]}
DELTA_EXPERTS = DELTA_NET | QWEN_EXPERTS | {"shared_expert_intermediate_size": 48}
# Some heads forget within a few tokens, and others remember hundreds.
DECAYS = {"A_log": (-2.0, 2.0), "dt_bias": (-1.0, 1.0)}
DELTA_SPREADS = DECAYS | {"linear_attn.norm": (1.0, 0.5), "norm": (0.0, 0.5)}
QWEN35_TEXT = shrunk(published("Qwen3.5-27B")["text_config"], **DELTA_NET)
QWEN35_YARN = QWEN35_TEXT["rope_parameters"] | {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
NEMOTRON_GAINS = {"embedding": 2.0}
NEMOTRON_EXPERTS = {"n_routed_experts": 12, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
NEMOTRON_EXPERTS |= {"moe_shared_expert_intermediate_size": 48}


def nemotron(name: str, pattern: str, **changes: Any) -> Config:
    """transformers 5.19 clamps each step to time_step_min, which later releases and SGLang do not."""
    config = shrunk(published(name), hybrid_override_pattern=pattern, num_hidden_layers=len(pattern), **changes)
    config.pop("time_step_limit", None)
    return config | {"mamba_num_heads": 4, "n_groups": 2, "time_step_min": 1e-12}


FAMILIES = {
    "qwen3-window": Family(
        "Qwen3ForCausalLM", shrunk(of_type("qwen3"), **WINDOW, use_sliding_window=True, max_window_layers=1)
    ),
    "qwen3-moe": Family("Qwen3MoeForCausalLM", shrunk(QWEN3_MOE, **QWEN_EXPERTS)),
    "qwen3-moe-stacked": Family(
        "Qwen3MoeForCausalLM",
        shrunk(QWEN3_MOE, **QWEN_EXPERTS, norm_topk_prob=False, mlp_only_layers=[0]),
        original_names=False,
        keeps_config=False,
    ),
    "qwen3-vl": Family("Qwen3VLForConditionalGeneration", qwen_vl("Qwen3-VL-2B-Instruct")),
    "qwen3-vl-moe": Family("Qwen3VLMoeForConditionalGeneration", qwen_vl("Qwen3-VL-30B-A3B-Instruct", **QWEN_EXPERTS)),
    "qwen3-next": Family(
        "Qwen3NextForCausalLM",
        shrunk(of_type("qwen3_next"), **DELTA_EXPERTS, norm_topk_prob=False, mlp_only_layers=[0]),
        spreads=DELTA_SPREADS,
    ),
    "qwen3.5": Family(
        "Qwen3_5ForConditionalGeneration",
        qwen_vl(
            "Qwen3.5-27B",
            num_hidden_layers=3,
            layer_types=["linear_attention", "full_attention", "linear_attention"],
            linear_num_key_heads=1,
            linear_num_value_heads=3,
        ),
        spreads=DELTA_SPREADS,
    ),
    "qwen3.5-text": Family(
        "Qwen3_5ForCausalLM", QWEN35_TEXT | {"rope_parameters": QWEN35_YARN}, keeps_config=False, spreads=DELTA_SPREADS
    ),
    "qwen3.5-moe": Family(
        "Qwen3_5MoeForConditionalGeneration",
        qwen_vl("Qwen3.5-35B-A3B", **DELTA_EXPERTS),
        original_names=False,
        spreads=DELTA_SPREADS,
    ),
    "qwen3.5-moe-fp8": Family(
        "Qwen3_5MoeForCausalLM",
        shrunk(published("Qwen3.5-35B-A3B")["text_config"], **DELTA_EXPERTS),
        quantisation={"quant_method": "fp8", "weight_block_size": [128, 128]},
        spreads=DELTA_SPREADS,
    ),
    "qwen3.5-moe-mixed": Family(
        "Qwen3_5MoeForConditionalGeneration",
        qwen_vl("Qwen3.5-35B-A3B", **DELTA_EXPERTS),
        quantisation=qwen_mixed_precision(),
        spreads=DELTA_SPREADS,
    ),
    "qwen3-next-int4": Family(
        "Qwen3NextForCausalLM", shrunk(of_type("qwen3_next"), **DELTA_EXPERTS), quantisation=PACKED_INT4, spreads=DELTA_SPREADS
    ),
    "nemotron-mixed": Family(
        "NemotronHForCausalLM",
        nemotron("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "M*E", **NEMOTRON_EXPERTS),
        quantisation=mixed_precision(
            ["backbone.layers.0.mixer.out_proj"], ["backbone.layers.0.mixer.in_proj", "backbone.layers.2.mixer.experts"]
        ),
        gains=NEMOTRON_GAINS,
        spreads=DECAYS,
    ),
    "nemotron-h": Family(
        "NemotronHForCausalLM", nemotron("Nemotron-H-56B-Base-8K", "M*-"), gains=NEMOTRON_GAINS, spreads=DECAYS
    ),
    "nemotron-heads-of-80": Family(
        "NemotronHForCausalLM",
        nemotron("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "M*-", mamba_head_dim=80),
        gains=NEMOTRON_GAINS,
        spreads=DECAYS,
    ),
    "nemotron-moe": Family(
        "NemotronHForCausalLM",
        nemotron("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "M*EM", **NEMOTRON_EXPERTS),
        gains=NEMOTRON_GAINS,
        spreads=DECAYS,
    ),
    "nemotron-latent": Family(
        "NemotronHForCausalLM",
        nemotron("NVIDIA-Nemotron-3-Super-120B-A12B-FP8", "M*E", **NEMOTRON_EXPERTS, moe_latent_size=64),
        original_names=False,
        keeps_config=False,
        gains=NEMOTRON_GAINS,
        spreads=DECAYS,
    ),
    "mistral": Family("MistralForCausalLM", shrunk(of_type("mistral"), sliding_window=270, head_dim=128)),
    "mistral3": Family(
        "Mistral3ForConditionalGeneration",
        wrapped(
            of_type("mistral3", text_config=of_type("ministral3")),
            of_type("pixtral", **SMALL_VISION, image_size=4, patch_size=2),
            rope_parameters=MINISTRAL_ROPE,
        ),
    ),
    "mixtral": Family("MixtralForCausalLM", shrunk(published("Mixtral-8x7B-v0.1"), head_dim=128)),
    "granite": Family(
        "GraniteForCausalLM",
        shrunk(GRANITE, model_type="granite", architectures=["GraniteForCausalLM"], hidden_size=128),
        gains=GRANITE_GAINS,
    ),
    "granite-moe": Family(
        "GraniteMoeForCausalLM",
        shrunk(GRANITE, hidden_size=128, num_local_experts=12, num_experts_per_tok=4),
        gains=GRANITE_GAINS,
    ),
    "gpt-oss": Family("GptOssForCausalLM", GPT_OSS, keeps_config=False, spreads=GPT_OSS_SPREADS),
    "gpt-oss-mxfp4": Family("GptOssForCausalLM", GPT_OSS, quantisation={"quant_method": "mxfp4"}, spreads=GPT_OSS_SPREADS),
    "gemma3": Family(
        "Gemma3ForConditionalGeneration",
        wrapped(
            of_type("gemma3", text_config=GEMMA3, mm_tokens_per_image=4),
            of_type("siglip_vision_model", **SMALL_VISION, image_size=4, patch_size=2, vision_use_head=False),
            rope_scaling={"rope_type": "linear", "factor": 8.0},
        ),
        gains=GEMMA_GAINS,
        spreads=GEMMA3_SPREADS,
    ),
    "gemma3-text": Family("Gemma3ForCausalLM", GEMMA3, keeps_config=False, gains=GEMMA_GAINS, spreads=GEMMA3_SPREADS),
    "gemma4-text": Family(
        "Gemma4ForCausalLM",
        shrunk(published("Gemma-4-31B-IT-NVFP4")["text_config"], **GEMMA4_TEXT),
        keeps_config=False,
        gains=GEMMA_GAINS,
        spreads=GEMMA4_SPREADS,
    ),
    "gemma4-moe": Family(
        "Gemma4ForConditionalGeneration",
        wrapped(GEMMA4, GEMMA4_VISION, **GEMMA4_TEXT, **GEMMA4_EXPERTS),
        gains=GEMMA_GAINS,
        spreads=GEMMA4_SPREADS,
    ),
    "deepseek-fp8": Family(
        "DeepseekV3ForCausalLM",
        DEEPSEEK,
        quantisation={"quant_method": "fp8", "weight_block_size": [128, 128]},
        gains=LATENT_GAINS,
    ),
    "kimi-k2": Family(
        "DeepseekV3ForCausalLM",
        shrunk(published("Kimi-K2-Instruct"), **LATENT | {"q_lora_rank": None}, kv_lora_rank=128, rope_interleave=False),
        original_names=False,
        gains=LATENT_GAINS,
    ),
    "kimi-k2.5": Family(
        "Kimi_K25ForConditionalGeneration",
        wrapped(published("Kimi-K2.5") | {"projection_hidden_size": 16}, KIMI_VISION, **LATENT),
        gains=LATENT_GAINS,
    ),
}

# These are wide enough for eight ranks. Most have fewer KV heads than that, and one a vocabulary that no size divides.
WIDE = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64, "intermediate_size": 128}
WIDE_EXPERTS = {"num_experts_per_tok": 3, "moe_intermediate_size": 64}
WIDE_DELTA_NET = DELTA_NET | {"linear_num_key_heads": 4, "linear_num_value_heads": 8}
WIDE_LATENT = {"num_attention_heads": 8, "num_key_value_heads": 8, "kv_lora_rank": 64, "n_routed_experts": 8}
WIDE_NEMOTRON = nemotron("NVIDIA-Nemotron-3-Super-120B-A12B-FP8", "M*E-", **WIDE, **WIDE_EXPERTS)
WIDE_NEMOTRON |= {"mamba_num_heads": 16, "n_groups": 8, "n_routed_experts": 8, "moe_latent_size": 64, "use_bias": True}
WIDE_FAMILIES = {
    "dense": Family(
        "LlamaForCausalLM",
        shrunk(of_type("llama"), **WIDE | {"num_attention_heads": 16}, vocab_size=1031, attention_bias=True, mlp_bias=True),
    ),
    "experts": Family(
        "GptOssForCausalLM",
        GPT_OSS | WIDE | {"intermediate_size": 256},
        quantisation={"quant_method": "mxfp4"},
        spreads=GPT_OSS_SPREADS,
    ),
    "deltanet": Family(
        "Qwen3NextForCausalLM",
        shrunk(of_type("qwen3_next"), **WIDE, **WIDE_DELTA_NET, **WIDE_EXPERTS, num_experts=8, shared_expert_intermediate_size=64),
        spreads=DELTA_SPREADS,
    ),
    "mamba": Family(
        "NemotronHForCausalLM",
        WIDE_NEMOTRON | {"moe_shared_expert_intermediate_size": 64},
        original_names=False,
        keeps_config=False,
        gains=NEMOTRON_GAINS,
        spreads=DECAYS,
    ),
    "latent": Family(
        "DeepseekV3ForCausalLM", DEEPSEEK | WIDE_LATENT | WIDE_EXPERTS | {"intermediate_size": 128}, gains=LATENT_GAINS
    ),
    "fp8-blocks": Family(
        "Qwen3ForCausalLM",
        shrunk(of_type("qwen3"), **WIDE | {"intermediate_size": 512}),
        quantisation={"quant_method": "fp8", "weight_block_size": [128, 128]},
    ),
}
