import peft
import pytest
import torch
import transformers

import trainability as tr


def texts(count, position):
    ids = torch.randint(20, (count, 6), generator=torch.Generator().manual_seed(position))
    return [{"input_ids": each, "labels": int(each[position] > 9), "source": "unused"} for each in ids]


def bert(lora=False):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=20, **sizes))
    torch.nn.init.constant_(model.bert.encoder.layer[0].intermediate.dense.bias[:8], -50)
    return peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", r=2)) if lora else model


def train(model, folder, *callbacks, checkpoint=None, **options):
    quiet = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(folder, max_steps=8, learning_rate=0.01, **quiet | options)
    trainer = transformers.Trainer(model, arguments, train_dataset=texts(64, 0), callbacks=list(callbacks))
    trainer.train(checkpoint)
    return trainer


def assert_same_weights(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("lora", "bf16"), [(False, False), (True, False), (False, True)])
def test_the_verdict_reaches_every_logger_and_the_run_is_unchanged(lora, bf16, tmp_path):
    class Logger(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            logged.append((state.global_step, dict(logs)))

    logged, callback = [], tr.callbacks.Transformers(data=texts(40, 1), every=4, steps=3, repeats=2)
    train(model := bert(lora), tmp_path, Logger(), callback, logging_steps=4, bf16=bf16)
    assert [step for step, logs in logged if "plasticity/verdict" in logs] == [0, 4, 8]
    assert [step for step, logs in logged if "loss" in logs] == [4, 8]
    dormant = [value for name, value in logged[0][1].items() if name.endswith("intermediate.dense/dormant_fraction")]
    assert dormant == [0.25]
    assert "step size 0.01" in callback.results[-1].plasticity.training  # The schedule has reached 0.
    assert not callback.results[-1].plasticity.random_targets
    train(unmeasured := bert(lora), tmp_path, bf16=bf16)
    assert_same_weights(model, unmeasured)


@pytest.mark.parametrize(("remedy", "lora"), [(tr.remedies.ReDo(every=3), False), (tr.remedies.L2Init(0.5), True)])
def test_a_run_resumed_in_another_folder_ends_where_an_unbroken_one_does(remedy, lora, tmp_path):
    first, second = tr.callbacks.Transformers(remedy), tr.callbacks.Transformers(remedy)
    train(unbroken := bert(lora), tmp_path / "first", first, save_strategy="steps", save_steps=2)
    train(resumed := bert(lora), tmp_path / "second", second, checkpoint=str(tmp_path / "first/checkpoint-2"))
    assert second.attached["model"].steps == 8
    assert_same_weights(resumed, unbroken)
    train(plain := bert(lora), tmp_path / "plain")
    assert not all(map(torch.equal, plain.parameters(), unbroken.parameters()))


def test_a_task_that_has_ended_is_acted_on_at_the_next_step(tmp_path):
    callback = tr.callbacks.Transformers(tr.remedies.ShrinkPerturb(shrink=0.1, perturb=0))
    callback.end_task()
    train(model := bert(), tmp_path, callback)
    assert model.bert.encoder.layer[0].intermediate.dense.bias.min().item() == pytest.approx(-5, abs=0.1)
