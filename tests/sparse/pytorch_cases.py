"""Prints pytorch_cases.inc: what torch.optim.SparseAdam makes of an embedding, in fp64.

    python pytorch_cases.py > pytorch_cases.inc

pytorch_tests.c takes the same steps with instep.
"""

import math

import torch

ROWS, WIDTH = 4, 2

# Each step's indexes: with repeats, with none, and with no gradient at all.
STEPS = [[2, 0, 2], [1], [], None, [2, 1, 1, 1], [0]]

CASES = [{}, {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "maximize": True}]


def waves(count, phase):
    values = [math.sin(phase + 3 * i) for i in range(count * WIDTH)]
    return torch.tensor(values, dtype=torch.float64).reshape(count, WIDTH)


def listed(tensor):
    return "{" + ", ".join(map(repr, tensor.flatten().tolist())) + "}"


print(f"// Printed by pytorch_cases.py, with PyTorch {torch.__version__.split('+')[0]}.")
for options in CASES:
    table = torch.nn.Embedding.from_pretrained(waves(ROWS, 0), freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(table.parameters(), **options)
    for step, indexes in enumerate(STEPS):
        optimizer.zero_grad()
        if indexes is not None:
            table(torch.tensor(indexes, dtype=torch.int64)).backward(waves(len(indexes), step + 1))
        optimizer.step()
    state = optimizer.state[table.weight]
    arrays = map(listed, (table.weight, state["exp_avg"], state["exp_avg_sq"]))
    print(f"{{{state['step']},\n {{" + ",\n  ".join(arrays) + "}},")
