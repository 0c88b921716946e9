#!/usr/bin/env python3
"""Fits a linear model with NumPy and AdamW. Under mpirun, each rank has a share of the samples."""

import instep.numpy
import numpy as np

SAMPLES, STEPS = 240, 300

random = np.random.default_rng(1)
x = random.normal(size=(SAMPLES, 3))
y = x @ [2.0, -3.0, 0.5] + 1.0 + random.normal(scale=0.01, size=SAMPLES)

w, b = np.zeros(3), np.zeros(())
optimizer = instep.numpy.Optimizer("adamw", {"w": w, "b": b}, lr=0.1, weight_decay=0)
optimizer.schedule("lr", f"cosine({STEPS})")

mine = slice(optimizer.rank, None, optimizer.ranks)
x, y = x[mine], y[mine]
for _ in range(STEPS):
    # The gradients of half the mean square error. The step takes their mean over the ranks.
    errors = (x @ w + b - y) * optimizer.ranks / SAMPLES
    optimizer.step({"w": errors @ x, "b": errors.sum()})

if optimizer.rank == 0:
    print(f"w = {w[0]:.2f} {w[1]:.2f} {w[2]:.2f}, b = {b:.2f}, on {optimizer.ranks} rank(s)")
