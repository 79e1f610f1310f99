import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from pandas import read_csv
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import trainability as tr

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
INPUTS = torch.randn(400, 6, generator=torch.Generator().manual_seed(0))
TRAINING = DataLoader(TensorDataset(INPUTS[:64], INPUTS[:64, :3].argmax(1)), 16)
TASK = INPUTS, INPUTS[:, 3:].argmax(1)


class Classifier(lightning.LightningModule):
    def __init__(self, dead=4):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
        nn.init.constant_(self.layers[0].bias[:dead], -50)

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=4)]


def fit(model, *callbacks, epochs=4, checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    quiet["enable_checkpointing"] = any(isinstance(each, ModelCheckpoint) for each in callbacks)
    trainer = lightning.Trainer(max_epochs=epochs, callbacks=list(callbacks), **quiet | options)
    trainer.fit(model, TRAINING, ckpt_path=checkpoint)
    return trainer


def assert_same_weights(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_the_verdict_and_the_layers_are_logged_and_the_run_is_unchanged(tmp_path):
    callback = tr.callbacks.Lightning(data=TASK, loss="cross_entropy", every=6, steps=60)
    trainer = fit(model := Classifier(dead=16), callback, logger=CSVLogger(tmp_path))
    log = read_csv(f"{trainer.logger.log_dir}/metrics.csv")
    assert list(log["step"]) == [each.step for each in callback.results] == [0, 6, 12, 16]
    assert list(log["plasticity/verdict"]) == [-1] * 4
    assert list(log["plasticity/layers/layers.0/active_fraction"]) == [0] * 4
    assert trainer.callback_metrics["plasticity/verdict"] == -1
    assert "step size 0.01" in callback.results[-1].plasticity.training  # The schedule has reached 0.
    fit(unmeasured := Classifier(dead=16))
    assert_same_weights(model, unmeasured)


@pytest.mark.parametrize("remedy", [tr.remedies.ReDo(every=3), tr.remedies.L2Init(0.5), tr.remedies.UPGD()], ids=repr)
def test_a_resumed_run_ends_where_an_unbroken_one_does(remedy, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    fit(unbroken := Classifier(), tr.callbacks.Lightning(remedy), saver)
    callback = tr.callbacks.Lightning(remedy)
    fit(resumed := Classifier(), callback, ModelCheckpoint(tmp_path, "{epoch}"), checkpoint=tmp_path / "epoch=0.ckpt")
    assert callback.attached["model"].steps == 16
    assert_same_weights(resumed, unbroken)
    fit(plain := Classifier())
    assert not torch.equal(plain.layers[0].weight, unbroken.layers[0].weight)


def test_a_checkpoint_saved_after_the_run_holds_the_remedy_and_no_hook_is_left(tmp_path):
    remedy = tr.remedies.ReDo(every=3)
    trainer = fit(model := Classifier(), tr.callbacks.Lightning(remedy), epochs=1)
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())
    trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    fit(Classifier(), callback := tr.callbacks.Lightning(remedy), epochs=2, checkpoint=path)
    assert callback.attached["model"].steps == 8
    with pytest.warns(UserWarning, match="ReDo starts afresh, since .* settings"):
        fit(Classifier(), callback := tr.callbacks.Lightning(tr.remedies.ReDo(every=2)), epochs=2, checkpoint=path)
    assert callback.attached["model"].steps == 4


def test_one_callback_follows_a_model_over_tasks_and_starts_again_for_another():
    callback, model = tr.callbacks.Lightning(tr.remedies.ReDo(every=2)), Classifier()
    for each, steps in (model, 4), (model, 8), (Classifier(), 4):
        fit(each, callback, epochs=1)
        assert callback.attached["model"].steps == steps


def test_a_task_that_ends_between_runs_is_acted_on():
    class Still(Classifier):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    callback, model = tr.callbacks.Lightning(tr.remedies.ResetHead()), Still()
    with pytest.warns(UserWarning, match="ResetHead"):  # It has never acted.
        fit(model, callback, epochs=1)
    assert_same_weights(model, Still())
    callback.end_task()
    fit(model, callback, epochs=1)
    assert not torch.equal(model.layers[2].weight, Still().layers[2].weight)


def test_the_model_that_is_saved_at_the_end_of_a_task_is_the_trained_one(tmp_path):
    def run(remedy, folder, **options):
        class EndsTasks(lightning.Callback):
            def on_train_epoch_end(self, *_):
                callback.end_task()

        callback = tr.callbacks.Lightning(remedy)
        fit(model := Classifier(), callback, EndsTasks(), ModelCheckpoint(tmp_path / folder, "last"), **options)
        return model

    with pytest.warns(UserWarning, match="never acted"):
        shrunk = run(tr.remedies.ShrinkPerturb(), "one", epochs=1)
    assert_same_weights(shrunk, run(tr.remedies.Remedy(), "plain", epochs=1))
    resumed = run(tr.remedies.ShrinkPerturb(), "two", epochs=2, checkpoint=tmp_path / "one/last.ckpt")
    assert_same_weights(resumed, run(tr.remedies.ShrinkPerturb(), "unbroken", epochs=2))
    assert resumed.layers[0].bias.min().item() == pytest.approx(-40, abs=4)


def test_a_measurement_that_fails_late_does_not_end_the_run():
    class Spoil(lightning.Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1:
                nn.init.constant_(module.layers[0].weight, float("nan"))

    callback = tr.callbacks.Lightning(data=TASK, loss="cross_entropy", steps=2)
    with pytest.warns(UserWarning, match="not measured at step 8"):
        assert fit(Classifier(), Spoil(), callback, epochs=2).global_step == 8


def test_mistakes_are_refused_before_any_training():
    with pytest.raises(TypeError, match="step_count"):
        tr.callbacks.Lightning(data=TASK, step_count=3)
    with pytest.raises(TypeError, match=r"such as tr\.remedies\.ReDo\(\)"):
        tr.callbacks.Lightning(tr.remedies.ReDo)
    with pytest.raises(ValueError, match="nothing to do"):
        tr.callbacks.Lightning()
    for options, message in ({"every": 5}, "give the data"), ({"data": (INPUTS[:, :2], TASK[1])}, "shapes"):
        with pytest.raises(ValueError, match=message):
            fit(model := Classifier(), tr.callbacks.Lightning(loss="cross_entropy", **options))
        assert_same_weights(model, Classifier())


def test_two_optimisers_are_refused():
    class Adversarial(Classifier):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False

        def configure_optimizers(self):
            return [torch.optim.SGD(self.layers[each].parameters()) for each in (0, 2)]

    with pytest.raises(ValueError, match="follows one optimiser, but the module has 2"):
        fit(Adversarial(), tr.callbacks.Lightning(tr.remedies.ReDo()))
