"""The methods as the papers state them: plain hooks, batch 1, no cache and no sharing.

It shares no code with the engine, and runs the model as transformers loads it.
"""

import math
from contextlib import contextmanager

import numpy as np
import torch
import transformers
from PIL import Image

from tests.models.original_qwen_vl import OriginalQwenVL

SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. The assistant gives "
    "helpful, detailed, and polite answers to the user's questions."
)
CHATML = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\n{media}{q}<|im_end|>\n<|im_start|>assistant\n"
)
GEMMA = "<bos><start_of_turn>user\n{media}{q}<end_of_turn>\n<start_of_turn>model\n"
PROMPTS = {  # the prompt, what each medium adds to it, and the placeholder within that
    "smolvlm": ("<|im_start|>User:{media}{q}<end_of_utterance>\nAssistant:", "<image>", "<image>"),
    "llava": (SYSTEM + " USER: {media}{q} ASSISTANT:", "<image>\n", "<image>"),
    "qwen_vl": (CHATML, "Picture {n}: <image>\n", "<image>"),
    "qwen2_5_vl": (CHATML, "<|vision_start|><|image_pad|><|vision_end|>", "<|image_pad|>"),
    "qwen2_audio": (CHATML, "Audio {n}: <|audio_bos|><|AUDIO|><|audio_eos|>\n", "<|AUDIO|>"),
    "qwen3_vl": (CHATML, "<|vision_start|><|image_pad|><|vision_end|>", "<|image_pad|>"),
    "qwen2_5_omni": (CHATML, "<|audio_bos|><|AUDIO|><|audio_eos|>", "<|AUDIO|>"),
    "qwen2_5_omni_on_images": (CHATML, "<|vision_bos|><|IMAGE|><|vision_eos|>", "<|IMAGE|>"),
    "audio_flamingo3": (CHATML, "<sound>", "<sound>"),
    "gemma3": (GEMMA, "<start_of_image>", "<start_of_image>"),
    "gemma": (GEMMA, "<audio_soft_token>", "<audio_soft_token>"),
    "gemma_on_images": (GEMMA, "<image_soft_token>", "<image_soft_token>"),
}
STOP = ["<end_of_utterance>", "</s>", "<|im_end|>", "<|endoftext|>", "<eos>", "<end_of_turn>"]


class Reference:
    def __init__(self, family, model):
        self.family = family
        self.ids_name = "decoder_input_ids" if family == "whisper" else "input_ids"
        self.net = model.load_net().eval()
        self.blocks = self.net.get_decoder().layers
        folder, options = model.checkpoint.folder, model.spec.processor
        if family == "qwen_vl":
            self.processor = OriginalQwenVL(folder)
            vocabulary, names = self.processor.control_ids, [*STOP, "<|im_start|>"]
        else:
            if family.startswith(("qwen2_5", "qwen3")):  # the stock processors need torchvision
                self.processor = model.processor
            else:
                self.processor = transformers.AutoProcessor.from_pretrained(folder, **options)
            vocabulary = self.processor.tokenizer.get_vocab()
            names = ["<end_of_utterance>"] if family == "smolvlm" else STOP
        self.stop_ids = [vocabulary[name] for name in names if name in vocabulary]

    def inputs(self, medium, question):
        """`medium` is a picture, a list of pictures, a 16 kHz waveform or None."""
        if self.family == "whisper":
            task = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
            ids = torch.tensor([self.processor.tokenizer.convert_tokens_to_ids(task)])
            if medium is None:
                zeros = torch.zeros(1, 1500, self.net.config.d_model)
                return {"decoder_input_ids": ids, "encoder_outputs": (zeros,)}
            sound = self.processor(audio=medium, sampling_rate=16000, return_tensors="pt")
            return {"decoder_input_ids": ids, **sound}
        template, each, slot = PROMPTS[self.family]
        several = medium if isinstance(medium, list) else [medium]
        slots = "".join(each.format(n=n + 1) for n in range(len(several)))
        text, media = template.format(media=slots, q=question), {}
        if medium is None:
            text = text.replace(slot, "")
        elif isinstance(medium, np.ndarray):
            media = {"audio": [medium], "sampling_rate": 16000}
        else:
            media = {
                "images": [square(image) if self.family == "llava" else image for image in several]
            }
        if self.family == "qwen_vl":
            return self.processor.inputs(text, **media)
        inputs = self.processor(
            text=text, **media, add_special_tokens=self.family == "llava", return_tensors="pt"
        )
        unused = {"gemma": "token_type_ids", "gemma_on_images": "token_type_ids"}.get(self.family)
        return {name: values for name, values in inputs.items() if name != unused}

    @contextmanager
    def hooked(self, hook):
        """`hook(layer, states)` may change the states [tokens, width] in place."""

        def on(layer):
            if self.family in ("gemma", "gemma_on_images"):
                return lambda block, args, output: hook(layer, output[0, 0])
            return lambda block, args, output: hook(layer, output[0])

        handles = [block.register_forward_hook(on(n)) for n, block in enumerate(self.blocks)]
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    def continued(self, inputs, tokens):
        key = self.ids_name
        ids = torch.cat([inputs[key], torch.tensor([list(tokens)], dtype=torch.long)], dim=1)
        for name, of_text in {
            "mm_token_type_ids": 0,
            "token_type_ids": 0,
            "attention_mask": 1,
        }.items():
            if name in inputs:  # what follows the prompt is text
                padded = torch.nn.functional.pad(inputs[name], (0, len(tokens)), value=of_text)
                inputs = {**inputs, name: padded}
        return {**inputs, key: ids}

    @torch.no_grad()
    def logits(self, inputs, tokens=(), hook=lambda layer, states: None):
        with self.hooked(hook):
            return self.net(**self.continued(inputs, tokens), use_cache=False).logits[0, -1]

    def states(self, inputs, tokens=()):
        """[1 + len(tokens), layers, width], from the last prompt token on."""
        found = []
        self.logits(inputs, tokens, lambda _, states: found.append(states[-1 - len(tokens) :]))
        return torch.stack(found, dim=1)

    def steered_logits(self, inputs, tokens, vector, lambdas, positions, rescale):
        def hook(layer, states):
            edited = states if positions == "all" else states[-1 - len(tokens) :]
            moved = edited + lambdas[layer] * vector[layer]
            if rescale:
                moved *= edited.norm(dim=-1, keepdim=True) / moved.norm(dim=-1, keepdim=True)
            edited.copy_(moved)

        return self.logits(inputs, tokens, hook)

    def answer(self, medium, question, method, max_new_tokens, *, lam=0.05, beta=0.5, alpha=1.0,
               lam_pos=0.2, lam_neg=0.4, positions="all", vector=None, noise_seed=0,
               choose=torch.argmax):  # fmt: skip
        depth = len(self.blocks)
        real = self.inputs(medium, question)
        blank = self.blank(medium)
        lambdas = [lam] * depth
        if method in ("vs", "avs"):
            vector = self.states(real)[0] - self.states(self.inputs(blank, question))[0]
        if method == "avs":
            increase = list(range(depth))[:-2][-(depth // 2) :]
            ratio = (depth - len(increase)) / len(increase)
            lambdas = [
                lam * (1 + ratio * beta if n in increase else 1 - beta) for n in range(depth)
            ]
        if method == "vcd":
            weak = {**real, "pixel_values": noised(real["pixel_values"], 500, noise_seed)}
        elif method in ("vdd", "aad"):
            weak = self.inputs(blank if method == "aad" else None, question)

        def next_logits(tokens):
            if method == "none":
                return self.logits(real, tokens)
            if method in ("vs", "avs", "steer"):
                rescale = method != "steer"
                return self.steered_logits(real, tokens, vector, lambdas, positions, rescale)
            if method == "asd":
                plus, minus = (
                    self.steered_logits(real, tokens, vector, [strength] * depth, positions, False)
                    for strength in (lam_pos, -lam_neg)
                )
                return (1 + alpha) * plus - alpha * minus
            full = self.logits(real, tokens)
            contrast = (1 + alpha) * full - alpha * self.logits(weak, tokens)
            if method != "aad":
                full = self.suppress(full, tokens)
                contrast[full < full.max() + math.log(0.1)] = -math.inf
            return contrast

        return self.decode(next_logits, max_new_tokens, choose)

    @staticmethod
    def blank(medium):
        is_sound = isinstance(medium, np.ndarray)
        return np.zeros_like(medium) if is_sound else Image.new("RGB", medium.size)

    def decode(self, next_logits, max_new_tokens, choose=torch.argmax):
        tokens = []
        while len(tokens) < max_new_tokens:
            token = int(choose(self.suppress(next_logits(tokens), tokens)))
            if token in self.stop_ids:
                break
            tokens.append(token)
        return tuple(tokens)

    def suppress(self, logits, tokens):
        if self.family == "whisper":
            logits[self.net.generation_config.suppress_tokens] = -math.inf
            if not tokens:
                logits[self.net.generation_config.begin_suppress_tokens] = -math.inf
        return logits

    def generate(self, medium, question, max_new_tokens):
        """What transformers' own greedy search says."""
        inputs = self.inputs(medium, question)
        options = {"max_new_tokens": max_new_tokens, "do_sample": False}
        if self.family == "whisper":
            features = inputs["input_features"]
            tokens = self.net.generate(features, language="en", task="transcribe", **options)[0]
        elif self.family == "qwen_vl":  # transformers has no class of its own for it
            tokens = self.processor.generate(inputs, max_new_tokens, self.stop_ids)
        else:
            output = self.net.generate(**inputs, eos_token_id=self.stop_ids, **options)
            tokens = output[0, inputs["input_ids"].shape[1] :]
        return tuple(token for token in tokens.tolist() if token not in self.stop_ids)


def square(image):
    side = max(image.size)
    canvas = Image.new("RGB", (side, side), (122, 116, 104))
    canvas.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return canvas


def noised(pixels, step, seed):
    kept = 1.0
    for s in np.linspace(-6, 6, 1000)[: step + 1]:
        kept *= 1 - (0.00001 + 0.00499 / (1 + math.exp(-s)))
    noise = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(seed))
    return math.sqrt(kept) * pixels + math.sqrt(1 - kept) * noise
