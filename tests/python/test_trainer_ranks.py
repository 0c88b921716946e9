"""transformers.Trainer under mpirun, on the CPU: alone on each rank, and with its own DDP."""

import socket
import sys

import instep.torch
import pytest
import torch

pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")

TOKENS = torch.randint(32, (16, 8), generator=torch.Generator().manual_seed(0))


def train(folder, package, tokens, *, by_ddp=False, resume=None, **keywords):
    """One epoch of four steps. Returns the weights."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2}
    rates = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **rates))
    optimizer = package.SGD(model.parameters(), lr=0.5, momentum=0.5, **keywords)
    if keywords.get("stage") == 3:
        instep.torch.shard(model, optimizer)
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=by_ddp,
        num_train_epochs=1,
        per_device_train_batch_size=len(tokens) // (16 if by_ddp else 8),
        gradient_accumulation_steps=2,
        max_grad_norm=0.1,
        train_sampling_strategy="sequential",
        save_strategy="steps" if by_ddp else "no",
        save_steps=2,
        report_to=[],
        disable_tqdm=True,
    )

    class Saver(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            optimizer.save(folder)

    texts = [{"input_ids": row, "labels": row} for row in tokens]
    callbacks = [Saver] if keywords else []
    trainer = transformers.Trainer(
        model, arguments, train_dataset=texts, optimizers=(optimizer, None), callbacks=callbacks
    )
    trainer.train(resume_from_checkpoint=resume)
    assert not keywords or optimizer.load(folder).step == 4
    return instep.torch.full_state_dict(model, everywhere=True)


def each_alone(folder):
    expected = train(f"{folder}/theirs", torch.optim, TOKENS)
    for stage in 1, 3:
        share = TOKENS[instep.rank() :: 2]
        ours = train(f"{folder}/{stage}", instep.torch, share, stage=stage)
        torch.testing.assert_close(ours, expected)


def with_ddp(folder):
    expected = train(f"{folder}/theirs", torch.optim, TOKENS, by_ddp=True)
    for resume in None, f"{folder}/ours/checkpoint-2":
        ours = train(f"{folder}/ours", instep.torch, TOKENS, by_ddp=True, resume=resume)
        torch.testing.assert_close(ours, expected)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["each_alone", "with_ddp"])
def test_two_trainers_make_one_model(mpirun, tmp_path, way):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    job = mpirun(2, __file__, way, tmp_path, env=meeting | {"CUDA_VISIBLE_DEVICES": ""})
    assert job.status == 0, job.output


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
