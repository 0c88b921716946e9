"""Small models, whose sizes three ranks do not divide."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width=7):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def branch(self, x):
        return self.down(self.up(self.norm(x)).tanh())

    def forward(self, x):
        return x + self.branch(x)


class Stack(nn.Module):
    def __init__(self, block=Block, width=7, depth=3):
        super().__init__()
        self.first = nn.Linear(5, width)
        self.blocks = nn.ModuleList(block(width) for _ in range(depth))
        self.last = nn.Linear(width, 2)

    def batch(self):
        return torch.randn(4, 5).to(self.first.weight.dtype)

    def forward(self, x, middle=None):
        """`middle(blocks, x)` takes the place of each block in turn."""
        return self.last((middle or in_turn)(self.blocks, self.first(x)))


def in_turn(blocks, x):
    for block in blocks:
        x = block(x)
    return x


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 7)
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(7, 11, bias=False)
        self.head.weight = self.embedding.weight

    def batch(self):
        return torch.randint(11, (4, 3))

    def forward(self, tokens):
        return self.head(self.blocks(self.embedding(tokens))) / 8


class Convolutions(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(2, 5, 3), nn.Tanh(), nn.Conv2d(5, 4, 2))

    def batch(self):
        return torch.randn(2, 2, 6, 6)


def count_up(module):
    for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
        tensor.copy_(torch.arange(tensor.numel()).view(tensor.shape) / 128)


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": 31, "n_positions": 16, "n_embd": 8, "n_layer": 2, "n_head": 2}
    rest = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    model = GPT2LMHeadModel(GPT2Config(**sizes, **rest, bos_token_id=None, eos_token_id=None))
    model.batch = tokens
    return model


def tokens():
    return torch.randint(31, (2, 6))
