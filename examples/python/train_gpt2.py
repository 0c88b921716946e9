#!/usr/bin/env python3
"""Trains a Hugging Face GPT-2 on a text file, alone or under mpirun."""

import math
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor

SIZES = {
    "tiny": {"n_embd": 64, "n_layer": 2, "n_head": 2, "n_positions": 64, "vocab_size": 256},
    "124m": {"n_embd": 768, "n_layer": 12, "n_head": 12},
    "355m": {"n_embd": 1024, "n_layer": 24, "n_head": 16},
    "774m": {"n_embd": 1280, "n_layer": 36, "n_head": 20},
    "1.5b": {"n_embd": 1600, "n_layer": 48, "n_head": 25},
}
WARM_UP_STEPS = 50

Tokenizer = transformers.PreTrainedTokenizerBase


def read_tokens(path: Path, tokenizer: Tokenizer | None) -> Tensor:
    """Without a tokenizer, each byte is a token."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: see byte {error.start}") from None
    if not text.strip():
        raise ValueError(f"{path} holds no text")
    if tokenizer is None:
        return torch.frombuffer(bytearray(text, "utf-8"), dtype=torch.uint8)
    # A tokenizer needs a hundred times the memory of what it is given.
    pieces = (text[start : start + 2**20] for start in range(0, len(text), 2**20))
    return torch.cat([torch.tensor(tokenizer.encode(piece), dtype=torch.int) for piece in pieces])


def draw_batch(tokens: Tensor, rows: int, context: int, seed: int, step: int) -> Tensor:
    """Windows of the text. They do not depend on the ranks, nor on where a run was resumed."""
    starts = np.random.default_rng([seed, step]).integers(len(tokens) - context + 1, size=rows)
    return tokens.unfold(0, context, 1)[starts].long()


def make_model(name: str, tokenizer: Tokenizer | None, dropout: float) -> torch.nn.Module:
    """A size has random weights; any other name is a pretrained model's."""
    common = {
        "attn_pdrop": dropout,
        "embd_pdrop": dropout,
        "resid_pdrop": dropout,
        "use_cache": False,
    }
    if name not in SIZES:
        return transformers.GPT2LMHeadModel.from_pretrained(name, **common).train()
    config = transformers.GPT2Config(
        activation_function="gelu_pytorch_tanh", **SIZES[name], **common
    )
    if tokenizer is not None:
        config.vocab_size = len(tokenizer)
    return transformers.GPT2LMHeadModel(config)


def parameter_groups(model: torch.nn.Module) -> list[dict]:
    """Matrices decay; biases and gains do not."""
    named = list(model.named_parameters())
    return [
        {"params": [(name, each) for name, each in named if each.dim() > 1], "weight_decay": 0.1},
        {"params": [(name, each) for name, each in named if each.dim() == 1], "weight_decay": 0.0},
    ]


def rate_factor(step: int) -> float:
    """A linear warm-up, then an inverse square root. So a finished run can be made longer."""
    progress = (step + 1) / WARM_UP_STEPS
    return min(progress, 1 / math.sqrt(progress))
