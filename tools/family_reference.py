#!/usr/bin/env python3
"""Writes internal/testutil/testmodel/families and wide, and the expected values of the real Granite model.

Run it with `make generate-families`. NAMES picks some of the families, or Granite by its hub id.

For each family it shrinks a published config, and lets transformers save a model of it. That gives
the config and each tensor's name and shape. The values are then replaced by seeded ones, which
families.go makes again, so that no weights need to be committed.
"""

import json
import math
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from family_configs import FAMILIES, WIDE_FAMILIES, Family
from model_reference import OUT as EXPECTED
from model_reference import logprobs, rounded, write_json
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

OUT = Path("internal/testutil/testmodel/families")
WIDE_OUT = OUT.with_name("wide")
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# More than every window, and than the 256 keys of one segment of attention.
TOKENS = 300
FP8_BLOCK = 128
# The columns that share a scale in NVFP4, and here in int4 too.
GROUP = 16
# A router must choose the same experts when each of its inputs is off by about this share, in so many tries.
SHAKE, SHAKES = 0.045, 24
FLOAT_TYPES = {"BF16": torch.bfloat16, "F32": torch.float32}

# A tensor is its type, its shape, and two numbers. Floats spread over centre ± radius. Bytes are base + (random & mask).
Entry = tuple[str, list[int], float, float]


def make(name: str, entry: Entry) -> torch.Tensor:
    dtype, shape, first, second = entry
    if dtype == "I32":
        return make(name, ("U8", [*shape[:-1], 4 * shape[-1]], first, second)).view(torch.int32)
    x = np.arange(math.prod(shape), dtype=np.uint64) + np.uint64(zlib.crc32(name.encode()) << 32)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        x = (x ^ (x >> np.uint64(29))) * np.uint64(factor)
    noise = torch.from_numpy((x >> np.uint64(56)).astype(np.uint8)).reshape(shape)
    if dtype in FLOAT_TYPES:
        return (first + second * (noise.float() - 127.5) / 128).to(FLOAT_TYPES[dtype])
    codes = int(first) + (noise & int(second))
    return codes.view(torch.float8_e4m3fn) if dtype == "F8_E4M3" else codes


def spread(family: Family, name: str, shape: list[int], hidden: int) -> tuple[float, float]:
    """Returns a tensor's centre and radius. A matrix scales its input by about its gain."""
    for pattern, centre_and_radius in family.spreads.items():
        if re.search(pattern, name):
            return centre_and_radius
    if name.endswith("e_score_correction_bias"):
        return 0, 0.125
    if name.endswith("bias"):
        return 0, 0.5
    if len(shape) < 2:
        return 1, 0.5
    gains = family.gains | {r"embed_tokens|lm_head|q_proj|q_b_proj|\.gate\.|router": 2.0}
    gain = next((gain for pattern, gain in gains.items() if re.search(pattern, name)), 1)
    inputs = hidden if "gate_up_proj" in name else shape[-1]
    return 0, 2.0 ** round(math.log2(gain * math.sqrt(3 / inputs)))


def save_layout(family: Family, folder: Path) -> tuple[dict[str, Any], dict[str, Entry]]:
    model_class = getattr(transformers, family.model_class)
    config = model_class.config_class.from_dict(json.loads(json.dumps(family.config)))
    model_class(config).to(torch.bfloat16).save_pretrained(folder, save_original_format=family.original_names)
    hidden = config.get_text_config().hidden_size
    entries: dict[str, Entry] = {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        shape = list(tensor.shape)
        entries[name] = ("BF16", shape, *spread(family, name, shape, hidden))
    saved: dict[str, Any] = json.loads((folder / "config.json").read_text())
    return saved, entries


def in_modelopt(algorithm: str, name: str, shape: list[int], radius: float) -> tuple[dict[str, Entry], torch.Tensor]:
    stored: dict[str, Entry]
    if algorithm == "FP8":
        stored = {name: ("F8_E4M3", shape, 0x20, 0x9F), name + "_scale": ("F32", [], 0.75 * radius, 0.25 * radius)}
        codes, scale = (make(*item) for item in stored.items())
        return stored, codes.float() * scale
    rows, columns = shape
    stored = {
        name: ("U8", [rows, columns // 2], 0, 255),
        name + "_scale": ("F8_E4M3", [rows, columns // GROUP], 0x34, 0x07),
        name + "_scale_2": ("F32", [], radius / 5, radius / 20),
    }
    codes, scales, scale = (make(*item) for item in stored.items())
    return stored, unpack_fp4_from_uint8(codes, rows, columns, torch.float32) * scales.float().repeat_interleave(GROUP, 1) * scale


def in_packed_int4(name: str, shape: list[int], radius: float) -> tuple[dict[str, Entry], torch.Tensor]:
    rows, columns = shape
    stored: dict[str, Entry] = {
        name + "_packed": ("I32", [rows, columns // 8], 0, 255),
        name + "_scale": ("BF16", [rows, columns // GROUP], radius / 8, radius / 32),
    }
    codes, scales = (make(*item) for item in stored.items())
    return stored, unpack_from_int32(codes, 4, torch.Size(shape)) * scales.float().repeat_interleave(GROUP, 1)


def quantise(config: dict[str, Any], name: str, entry: Entry) -> tuple[dict[str, Entry], torch.Tensor]:
    """Returns the tensors that stand for one in a published format, and the weights that they hold."""
    _, shape, _, radius = entry
    method = config.get("quant_method")
    for module, layer in config.get("quantized_layers", {}).items():
        if name.startswith(module + "."):
            return in_modelopt(layer["quant_algo"], name, shape, radius)
    if method == "compressed-tensors" and re.search(r"_proj\w*\.weight$", name):
        return in_packed_int4(name, shape, radius)
    if method == "mxfp4" and re.search(r"experts\.\w+_proj$", name):
        groups = [shape[0], shape[2], shape[1] // 32]
        stored: dict[str, Entry] = {
            name + "_blocks": ("U8", [*groups, 16], 0, 255),
            name + "_scales": ("U8", groups, 124 + math.log2(radius), 1),
        }
        return stored, convert_moe_packed_tensors(*(make(*item) for item in stored.items())).contiguous()
    # Published checkpoints leave DeltaNet's two small projections in 16 bits.
    if method == "fp8" and re.search(r"_proj(?!_[ab]\.)\w*\.weight$", name):
        blocks = [math.ceil(size / FP8_BLOCK) for size in shape]
        stored = {name: ("F8_E4M3", shape, 0x20, 0x9F), name + "_scale_inv": ("F32", blocks, 0.75 * radius, 0.25 * radius)}
        codes, scales = (make(*item) for item in stored.items())
        scales = scales.repeat_interleave(FP8_BLOCK, 0).repeat_interleave(FP8_BLOCK, 1)
        return stored, codes.float() * scales[: shape[0], : shape[1]]
    return {name: entry}, make(name, entry)


def clear_tokens(model: Any) -> list[int]:
    """Returns random tokens for which no router is near a tie.

    At a tie, any rounding may choose another expert. That error is luck, and far larger than the others.
    """
    is_near_tie = torch.zeros(TOKENS, dtype=torch.bool)

    def choices(outputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return next(output for output in outputs if not output.is_floating_point()).sort().values

    def look(router: torch.nn.Module, inputs: tuple[torch.Tensor, ...], outputs: tuple[torch.Tensor, ...]) -> None:
        rows = inputs[0].reshape(-1, inputs[0].shape[-1]).repeat(SHAKES, 1)
        shaken = choices(router.forward(rows * (1 + SHAKE * torch.randn_like(rows))))
        exact = choices(outputs)
        is_near_tie[: len(exact)] |= (shaken.view(SHAKES, *exact.shape) != exact).any(2).any(0)

    for module in model.modules():
        if type(module).__name__.endswith("Router"):
            module.register_forward_hook(look)
    torch.manual_seed(0)
    tokens = torch.randint(3, 1000, (TOKENS,))
    settled = 0
    while settled < TOKENS:
        end = min(TOKENS, settled + 16)
        is_near_tie.fill_(False)
        model(tokens[None, :end], logits_to_keep=1)
        ties = settled + is_near_tie[settled:end].nonzero().flatten()
        tokens[ties] = torch.randint(3, 1000, ties.shape)
        settled = int(ties[0]) if len(ties) > 0 else end
    return [int(token) for token in tokens]


def expected_values(model_class: Any, source: str, tokens: list[int], top: int) -> dict[str, Any]:
    results = []
    for dtype in (torch.float32, torch.bfloat16):
        model, report = model_class.from_pretrained(source, dtype=dtype, output_loading_info=True)
        if any(report.values()):
            raise SystemExit(f"{source} does not match its config: {report}")
        results.append(logprobs(model, tokens))
    best = results[0].topk(top)
    rough = results[1].gather(1, best.indices)
    errors = rough - best.values
    print(f"bfloat16 is off by {errors.square().mean().sqrt():.4f}, and at most {errors.abs().max():.4f}")
    return {
        "version": 1,
        "made_with": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "tokens": tokens,
        "top": best.indices.tolist(),
        "float32": rounded(best.values),
        "bfloat16": rounded(rough),
    }


def record_family(family: Family, path: Path) -> None:
    model_class = getattr(transformers, family.model_class)
    with tempfile.TemporaryDirectory() as folder:
        saved_config, layout = save_layout(family, Path(folder))
        stored: dict[str, Entry] = {}
        weights = {}
        for tensor, entry in layout.items():
            parts, weights[tensor] = quantise(family.quantisation, tensor, entry)
            stored |= parts
        save_file(weights, Path(folder, "model.safetensors"), {"format": "pt"})
        tokens = clear_tokens(model_class.from_pretrained(folder, dtype=torch.float32))
        fields = expected_values(model_class, folder, tokens, 2)
    config = family.config if family.keeps_config else saved_config
    if family.quantisation:
        config = config | {"quantization_config": family.quantisation}
    write_json(path, fields | {"config": config, "tensors": stored})


def record_granite() -> None:
    """The text is from Newton's Opticks, of which Go has a copy."""
    go_root = subprocess.run(["go", "env", "GOROOT"], check=True, capture_output=True, text=True).stdout.strip()
    book = Path(go_root, "src/testdata/Isaac.Newton-Opticks.txt").read_text()
    start = book.index("My Design in this Book")
    question = "Summarise this passage.\n\n" + " ".join(book[start:].split()[:210])
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    write_json(EXPECTED / "granite.json", expected_values(transformers.AutoModelForCausalLM, GRANITE, tokens, 3))


def main() -> None:
    OUT.mkdir(exist_ok=True)
    WIDE_OUT.mkdir(exist_ok=True)
    for name in sys.argv[1:] or [*FAMILIES, *WIDE_FAMILIES, GRANITE]:
        print(name, end=": ", flush=True)
        if name == GRANITE:
            record_granite()
        elif name in WIDE_FAMILIES:
            record_family(WIDE_FAMILIES[name], WIDE_OUT / f"{name}.json")
        else:
            record_family(FAMILIES[name], OUT / f"{name}.json")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    with torch.inference_mode():
        main()
