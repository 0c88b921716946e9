"""transformers.Trainer, with a tiny GPT-2."""

import instep.torch
import pytest
import torch

pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")

STEPS = 6
TOKENS = torch.randint(32, (24, 8), generator=torch.Generator().manual_seed(0))
TEXTS = [{"input_ids": row, "labels": row} for row in TOKENS]


def train(device, folder, make, *, by_class=False, resume=None, **settings):
    """Returns the losses by step, and the weights at the end."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    )
    arguments = transformers.TrainingArguments(
        str(folder),
        use_cpu=device == "cpu",
        max_steps=STEPS,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        warmup_steps=2,
        weight_decay=0.1,
        logging_steps=1,
        save_steps=3,
        report_to=[],
        disable_tqdm=True,
        **settings,
    )
    options = {"lr": 0.01, "eps": 1e-5}
    if by_class:
        given = {"optimizer_cls_and_kwargs": (make, options)}
    else:
        given = {"optimizers": (make(model.to(device).parameters(), **options), None)}
    trainer = transformers.Trainer(
        model, arguments, train_dataset=TEXTS, eval_dataset=TEXTS[:2], **given
    )
    trainer.train(resume_from_checkpoint=resume and str(resume / "checkpoint-3"))
    assert type(trainer.optimizer.optimizer) is make
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(losses) == STEPS
    return torch.tensor(losses), model.state_dict()


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-5)


def test_it_trains_as_with_torch_and_resumes(device, tmp_path):
    def run(name, optim, resume=None):
        return train(device, tmp_path / name, optim.AdamW, resume=resume)

    expected = run("theirs", torch.optim)
    assert_same(run("ours", instep.torch), expected)
    assert_same(run("resumed", instep.torch, resume=tmp_path / "ours"), expected)


def test_it_is_made_from_its_class_and_a_run_moves_either_way(device, tmp_path):
    def run(name, optim, resume=None):
        return train(device, tmp_path / name, optim.AdamW, by_class=True, resume=resume)

    expected = run("theirs", torch.optim)
    assert_same(run("ours", instep.torch), expected)
    assert_same(run("moved here", instep.torch, resume=tmp_path / "theirs"), expected)
    assert_same(run("moved back", torch.optim, resume=tmp_path / "ours"), expected)


@pytest.mark.slow
def test_schedule_free_resumes_from_a_save_right_after_an_evaluation(device, tmp_path):
    def run(name, resume=None):
        make = instep.torch.AdamWScheduleFree
        settings = {"eval_strategy": "steps", "eval_steps": 3}
        return train(device, tmp_path / name, make, resume=resume, **settings)

    expected = run("unbroken")
    assert_same(run("resumed", resume=tmp_path / "unbroken"), expected)
