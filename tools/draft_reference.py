#!/usr/bin/env python3
"""Writes internal/testutil/testmodel/drafters: what transformers' modules draft, on seeded weights.

Run it with `make generate-drafters`. Each target is one of the shrunk models of family_reference.py. An MTP head
is `MtpLayer` around one of the target's kind of layers. A DFlash model is `MuseGlimmerAssistantModel`, which
SGLang runs as a `DFlashDraftModel`. Rows, positions and masks are given to them as SGLang's workers do.
"""

import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from family_configs import FAMILIES, Config
from family_reference import OUT as TARGETS
from family_reference import SHAKE, SHAKES, Entry, make, quantise, save_layout, spread
from model_reference import rounded, write_json
from safetensors.torch import save_file
from transformers.modeling_layers import MtpLayer

OUT = Path("internal/testutil/testmodel/drafters")
# Drafts follow so many tokens. Some cross the end of attention's first segment.
LENGTHS = [2, 3, 9, 10, 16, 41, 47, 83, 84, 90, 131, 137, 180, 186, 249, 255, 256, 262, 281, 287]
MTP_DRAFTS, BLOCK_DRAFTS, TOP = 3, 7, 3
# In every target with a head, this layer has full attention, and experts if any layer does.
MODEL_LAYER = 1
DTYPES = (torch.float32, torch.bfloat16)

Weights = dict[str, torch.Tensor]
# A drafter gives the logits of the drafts that follow so many tokens.
Drafter = Callable[[int], torch.Tensor]

MTP_TARGETS = ["qwen3.5", "qwen3.5-moe-mixed", "qwen3-next-int4", "deepseek-fp8", "qwen3.5-moe"]
QWEN_MODULES = {"enorm": "mtp.pre_fc_norm_embedding", "hnorm": "mtp.pre_fc_norm_hidden", "eh_proj": "mtp.fc", "post_norm": "mtp.norm"}
DEEPSEEK_LAYER = "model.layers.2."
DEEPSEEK_MODULES = {name: DEEPSEEK_LAYER + name for name in ("enorm", "hnorm", "eh_proj")}
DEEPSEEK_MODULES |= {"post_norm": DEEPSEEK_LAYER + "shared_head.norm"}

DFLASH: Config = {
    "architectures": ["DFlashDraftModel"],
    "model_type": "qwen3",
    "hidden_size": 96,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 1024,
    "rms_norm_eps": 1e-6,
    "block_size": BLOCK_DRAFTS + 1,
    "layer_types": ["full_attention", "full_attention"],
}
ROPE_THETA, MASK_TOKEN = 1e6, 1023
# Each has a target, its layers that make the context, and changes to the config.
DFLASH_MODELS: dict[str, tuple[str, list[int], Config]] = {
    "dflash": ("qwen3-window", [0, 1], {}),
    "dflash-window": ("qwen3.5", [0, 1], {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 40, "head_dim": 128}),
}


class Target:
    def __init__(self, name: str, folder: str) -> None:
        self.name = name
        self.family = FAMILIES[name]
        self.folder = folder
        _, self.layout = save_layout(self.family, Path(folder))
        self.weights = {tensor: quantise(self.family.quantisation, tensor, entry)[1] for tensor, entry in self.layout.items()}
        self.tokens = torch.tensor(json.loads((TARGETS / f"{name}.json").read_text())["tokens"])

    def load(self, dtype: torch.dtype, replaced: Weights) -> Any:
        path = Path(self.folder, "model.safetensors")
        path.unlink()  # An earlier model may have mapped it.
        save_file(self.weights | replaced, path, {"format": "pt"})
        return getattr(transformers, self.family.model_class).from_pretrained(self.folder, dtype=dtype)


def additive(allowed: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros(allowed.shape, dtype=dtype).masked_fill(~allowed, -torch.inf)[None, None]


def has_near_tie(router: torch.nn.Module, rows: torch.Tensor) -> bool:
    """At a tie, any rounding may choose another expert."""

    def choices(inputs: torch.Tensor) -> torch.Tensor:
        chosen: torch.Tensor = next(output for output in router.forward(inputs) if not output.is_floating_point())
        return chosen.sort().values

    shaken = rows.repeat(SHAKES, 1)
    return bool((choices(shaken * (1 + SHAKE / 2 * torch.randn_like(shaken))) != choices(rows).repeat(SHAKES, 1)).any())


def mtp_drafter(target: Target, dtype: torch.dtype, layer: Weights, own: Weights, ties: set[int]) -> Drafter:
    """Each draft is fed the text's next token, whatever it predicted. ties receives the lengths at which a router is unsure."""
    model = target.load(dtype, {})
    decoder = model.get_decoder()
    turns: list[torch.Tensor] = []
    decoder.rotary_emb.register_forward_hook(lambda _module, _inputs, outputs: turns.extend(outputs))
    target_hidden = decoder(target.tokens[None]).last_hidden_state
    block = target.load(dtype, layer).get_decoder().layers[MODEL_LAYER]
    head = MtpLayer(decoder.config, type(block), type(decoder.norm), MODEL_LAYER).to(dtype)
    head.mtp_block = block
    for module, weight in own.items():
        getattr(head, module).weight.copy_(weight)
    routed: list[tuple[torch.nn.Module, torch.Tensor]] = []
    for module in block.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(lambda router, inputs, _: routed.append((router, inputs[0].flatten(0, -2)[-1:])))

    def draft(length: int) -> torch.Tensor:
        hidden = target_hidden[:, : length - 1]
        for rows in range(length - 1, length - 1 + MTP_DRAFTS):
            embeddings = decoder.embed_tokens(target.tokens[None, 1 : rows + 1])
            mask = additive(torch.ones(rows, rows, dtype=torch.bool).tril(), dtype)
            output = head(embeddings, hidden, tuple(turn[:, :rows] for turn in turns), mask, None, None)
            hidden = torch.cat([hidden, output[:, -1:]], dim=1)
        if dtype == torch.float32 and any(has_near_tie(*call) for call in routed):
            ties.add(length)
        routed.clear()
        logits: torch.Tensor = model.lm_head(hidden[0, -MTP_DRAFTS:])
        return logits

    return draft


def dflash_drafter(target: Target, dtype: torch.dtype, model: Any, tapped: list[int]) -> Drafter:
    """A full layer sees the whole block. One with a window is causal, as in SGLang."""
    large = target.load(dtype, {})
    decoder = large.get_decoder()
    outputs: list[torch.Tensor] = []
    for layer in decoder.layers:
        layer.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    decoder(target.tokens[None])
    context = model.encoder(torch.cat([outputs[layer] for layer in tapped], dim=-1))

    def draft(length: int) -> torch.Tensor:
        hidden = decoder.embed_tokens(torch.tensor([[target.tokens[length - 1]] + [MASK_TOKEN] * BLOCK_DRAFTS]))
        positions = torch.arange(length + BLOCK_DRAFTS)
        distance = positions[length - 1 :, None] - positions
        for layer, kind in zip(model.layers, model.config.layer_types, strict=True):
            allowed = (distance >= 0) & (distance < model.config.sliding_window) | (kind == "full_attention")
            hidden = layer(hidden, context[:, : length - 1], model.rotary_emb(hidden, positions[None]), additive(allowed, dtype))
        logits: torch.Tensor = large.lm_head(model.norm(hidden)[0, 1:])
        return logits

    return draft


def record(name: str, target: Target, drafters: list[Drafter], ties: set[int], fields: Config) -> None:
    logprobs = [{length: draft(length).float().log_softmax(-1) for length in LENGTHS} for draft in drafters]
    lengths = [length for length in LENGTHS if length not in ties]
    exact, rough = (torch.cat([rows[length] for length in lengths]) for rows in logprobs)
    best = exact.topk(TOP)
    rough = rough.gather(1, best.indices)
    print(f"{name}: {len(lengths)} lengths; bfloat16 is off by {(rough - best.values).square().mean().sqrt():.4f}")
    fields |= {
        "version": 1,
        "made_with": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "target": target.name,
        "lengths": lengths,
        "top": best.indices.tolist(),
        "float32": rounded(best.values),
        "bfloat16": rounded(rough),
    }
    write_json(OUT / f"{name}.json", fields)


def seeded(target: Target, name: str, shape: list[int], norm_centre: float) -> Entry:
    centre_and_radius = (norm_centre, 0.5) if len(shape) == 1 else spread(target.family, name, shape, shape[-1])
    return ("BF16", shape, *centre_and_radius)


def record_mtp(target: Target) -> None:
    is_qwen = target.name.startswith("qwen")
    stored: dict[str, Entry] = {}
    layer: Weights = {}
    for tensor, entry in target.layout.items():
        if found := re.search(rf"layers\.{MODEL_LAYER}\.(.*)", tensor):
            name = ("mtp.layers.0." if is_qwen else DEEPSEEK_LAYER) + found[1]
            parts, layer[tensor] = quantise(target.family.quantisation, name, entry)
            stored |= parts
    hidden = DFLASH["hidden_size"]
    own: Weights = {}
    for module, name in (QWEN_MODULES if is_qwen else DEEPSEEK_MODULES).items():
        name += ".weight"
        stored[name] = seeded(target, name, [hidden, 2 * hidden] if module == "eh_proj" else [hidden], 0 if is_qwen else 1)
        own[module] = make(name, stored[name])
    ties: set[int] = set()
    record(f"mtp-{target.name}", target, [mtp_drafter(target, dtype, layer, own, ties) for dtype in DTYPES], ties, {"tensors": stored})


def record_dflash(name: str, target: Target, tapped: list[int], changes: Config) -> None:
    config = DFLASH | changes
    shapes = {key: value for key, value in config.items() if key not in ("architectures", "model_type", "vocab_size")}
    rope = {"rope_type": "default", "rope_theta": ROPE_THETA}
    stored: dict[str, Entry] = {}
    drafters = []
    for dtype in DTYPES:
        model = transformers.AutoModel.from_config(
            transformers.MuseGlimmerAssistantConfig(**shapes, target_layer_ids=tapped, rope_parameters=rope), dtype=dtype
        )
        for tensor, parameter in model.named_parameters():
            saved = tensor.replace("encoder.output_norm_enc", "hidden_norm").removeprefix("encoder.")
            stored[saved] = seeded(target, saved, list(parameter.shape), 1)
            parameter.copy_(make(saved, stored[saved]))
        drafters.append(dflash_drafter(target, dtype, model.eval(), tapped))
    config |= {"rope_theta": ROPE_THETA, "dflash_config": {"mask_token_id": MASK_TOKEN, "target_layer_ids": tapped}}
    record(name, target, drafters, set(), {"config": config, "tensors": stored})


def main() -> None:
    OUT.mkdir(exist_ok=True)
    torch.manual_seed(0)
    for name in MTP_TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            record_mtp(Target(name, folder))
    for name, (target, tapped, changes) in DFLASH_MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            record_dflash(name, Target(target, folder), tapped, changes)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    with torch.inference_mode():
        main()
