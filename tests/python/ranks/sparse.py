"""SparseAdam, whose gradients stay each rank's own until the step."""

import instep.torch
import torch
from scenarios import rank, size

from .twins import close, make, refused, scenario


def table_of(device):
    return make(lambda: torch.nn.Embedding(3000, 4, sparse=True), device, torch.float64)


def loss_of(table, count, seed):
    rows = torch.randint(3000, (count,), generator=torch.Generator().manual_seed(seed))
    return table(rows.to(table.weight.device)).square().sum()


@scenario(stage=[0, 1])
def sparse_adam_has_the_mean_of_all_rows(device, stage):
    table, twin = table_of(device), table_of(device)
    ours = instep.torch.SparseAdam(table.parameters(), lr=0.1, eps=0.1, stage=stage)
    theirs = torch.optim.SparseAdam(twin.parameters(), lr=0.1, eps=0.1)
    # One rank alone outgrows the room, and one has no gradient.
    for counts in (5, 9, 0), (3, 2500, 40), (None, 7, 7):
        ours.zero_grad()
        theirs.zero_grad()
        for owner, count in enumerate(counts):
            if count is not None:
                (loss_of(twin, count, owner) / size()).backward()
                if owner == rank():
                    loss_of(table, count, owner).backward()
        ours.step()
        theirs.step()
        close(table.weight, twin.weight)

    theirs.zero_grad()
    for index in ours.micro_batches(4):
        loss_of(table, 20, index).backward()
    for index in range(4):
        (loss_of(twin, 20, index) / 4).backward()
    ours.step()
    theirs.step()
    close(table.weight, twin.weight)


@scenario
def sparse_adam_refuses_on_every_rank(device):
    table = table_of(device).float()
    optimizer = instep.torch.SparseAdam(table.parameters())
    if rank() == 1:
        table.weight.sum().backward()
    with refused("dense"):
        optimizer.step()
    optimizer.zero_grad()
    scaler = torch.amp.GradScaler(device)
    scaler.scale(loss_of(table, 5, rank())).backward()
    with refused("GradScaler"):
        scaler.step(optimizer)
