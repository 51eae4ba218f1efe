"""Qwen-VL computed slowly from its original files: one head at a time, on the original key names.

It shares no code with steerexp or transformers.
"""

import base64
import json
import math
import unicodedata

import numpy as np
import regex
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

WORD = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class OriginalQwenVL:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.visual = self.config["visual"]
        self.weights = load_file(folder / "model.safetensors")
        pairs = [line.split() for line in (folder / "qwen.tiktoken").read_text().splitlines()]
        self.ranks = {base64.b64decode(token): int(rank) for token, rank in pairs}
        end, start = len(self.ranks), self.visual["image_start_id"]
        self.control_ids = {"<|endoftext|>": end, "<|im_start|>": end + 1, "<|im_end|>": end + 2}
        self.image_ids = [start, *[start + 2] * self.visual["n_queries"], start + 1]

    def inputs(self, text, images=()):
        """`<image>` in the text stands for each of `images`."""
        ids = []
        for part in regex.split(r"(<image>|<\|\w+\|>)", unicodedata.normalize("NFC", text)):
            if part == "<image>":
                ids += self.image_ids
            elif part in self.control_ids:
                ids.append(self.control_ids[part])
            else:
                ids += [token for word in regex.findall(WORD, part) for token in self.spell(word)]
        inputs = {"input_ids": torch.tensor([ids])}
        if images:
            size = [self.visual["image_size"]] * 2
            pixels = np.stack([image.resize(size, Image.BICUBIC) for image in images]) / 255
            inputs["pixel_values"] = torch.tensor((pixels - MEAN) / STD).permute(0, 3, 1, 2).float()
        return inputs

    def spell(self, word):
        """tiktoken's rule: join the two neighbours that make the earliest token."""
        parts = [word.encode()]
        if parts[0] not in self.ranks:
            parts = [bytes([byte]) for byte in parts[0]]
        while joins := [
            (self.ranks[parts[n] + parts[n + 1]], n)
            for n in range(len(parts) - 1)
            if parts[n] + parts[n + 1] in self.ranks
        ]:
            n = min(joins)[1]
            parts[n : n + 2] = [parts[n] + parts[n + 1]]
        return [self.ranks[part] for part in parts]

    def generate(self, inputs, max_new_tokens, stop_ids):
        ids = inputs["input_ids"]
        for _ in range(max_new_tokens):
            token = self.logits(**{**inputs, "input_ids": ids})[-1].argmax()
            if token in stop_ids:
                break
            ids = torch.cat([ids, token.view(1, 1)], dim=1)
        return ids[0, inputs["input_ids"].shape[1] :]

    def logits(self, input_ids, pixel_values=()):
        x = self.weights["transformer.wte.weight"][input_ids[0]]
        starts = (input_ids[0] == self.visual["image_start_id"]).nonzero()
        for start, pixels in zip(starts, pixel_values, strict=False):
            x[start + 1 : start + 1 + self.visual["n_queries"]] = self.see(pixels)
        for layer in range(self.config["num_hidden_layers"]):
            at = f"transformer.h.{layer}."
            mixed = self.linear(self.rms(x, at + "ln_1"), at + "attn.c_attn")
            qkv = [part.chunk(self.config["num_attention_heads"], 1) for part in mixed.chunk(3, 1)]
            heads = [
                attend(self.turn(q), self.turn(k), v, causal=True)
                for q, k, v in zip(*qkv, strict=True)
            ]
            x = x + self.linear(torch.cat(heads, 1), at + "attn.c_proj")
            y = self.rms(x, at + "ln_2")
            y = self.linear(y, at + "mlp.w1") * functional.silu(self.linear(y, at + "mlp.w2"))
            x = x + self.linear(y, at + "mlp.c_proj")
        return self.linear(self.rms(x, "transformer.ln_f"), "lm_head")

    def see(self, pixels):
        tower, pool = "transformer.visual.", "transformer.visual.attn_pool."
        patches = functional.unfold(pixels, 14, stride=14).T
        x = patches @ self.weights[tower + "conv1.weight"].flatten(1).T
        x = x + stretch(self.weights[tower + "positional_embedding"], len(x))
        x = self.norm(x, tower + "ln_pre")
        for layer in range(self.visual["layers"]):
            at = f"{tower}transformer.resblocks.{layer}."
            mixed = self.linear(self.norm(x, at + "ln_1"), at + "attn.in_proj")
            heads = [attend(*head.chunk(3, 1)) for head in mixed.chunk(self.visual["heads"], 1)]
            x = x + self.linear(torch.cat(heads, 1), at + "attn.out_proj")
            y = functional.gelu(self.linear(self.norm(x, at + "ln_2"), at + "mlp.c_fc"))
            x = x + self.linear(y, at + "mlp.c_proj")

        width, positions = self.visual["output_dim"], self.weights[pool + "pos_embed"]
        attention = torch.nn.MultiheadAttention(width, width // 128).requires_grad_(False)
        names = attention.state_dict()
        attention.load_state_dict({name: self.weights[f"{pool}attn.{name}"] for name in names})
        x = self.norm(self.linear(x, pool + "kv_proj"), pool + "ln_kv")
        queries = self.norm(self.weights[pool + "query"], pool + "ln_q")
        x, _ = attention(queries + positions, x + stretch(positions, len(x)), x)
        return self.norm(x, tower + "ln_post") @ self.weights[tower + "proj"]

    def linear(self, x, name):
        return x @ self.weights[name + ".weight"].T + self.weights.get(name + ".bias", 0)

    def rms(self, x, name):
        size = (x.square().mean(1, keepdim=True) + self.config["layer_norm_epsilon"]).sqrt()
        return x / size * self.weights[name + ".weight"]

    def norm(self, x, name):
        x = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-6).sqrt()
        return x * self.weights[name + ".weight"] + self.weights[name + ".bias"]

    def turn(self, x):
        """Rotary positions: channel i and channel i + half are one complex number."""
        half = x.shape[1] // 2
        speeds = self.config["rotary_emb_base"] ** (-torch.arange(half) / half)
        turned = torch.complex(*x.chunk(2, 1)) * (1j * torch.arange(len(x))[:, None] * speeds).exp()
        return torch.cat([turned.real, turned.imag], 1)


def attend(q, k, v, causal=False):
    scores = q @ k.T / math.sqrt(q.shape[1])
    if causal:
        scores += torch.full_like(scores, -math.inf).triu(1)
    return scores.softmax(1) @ v


def stretch(table, length):
    side, new_side = math.isqrt(len(table)), math.isqrt(length)
    grid = table.view(1, side, side, -1).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, (new_side, new_side), mode="bicubic", align_corners=False)
    return grid.permute(0, 2, 3, 1).reshape(length, -1)
