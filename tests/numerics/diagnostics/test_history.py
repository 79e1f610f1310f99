import copy
import gc
import weakref
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import trainability as tr

INPUTS = torch.randn(600, 8, generator=torch.Generator().manual_seed(0))
DATA = INPUTS, INPUTS[:, :3].argmax(1)
QUICK = {"lr": 0.01, "steps": 60}


def make_model():
    return nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))


def write_run(folder, dead_by_age):
    """The second layer of a dead checkpoint never fires."""
    models = {}
    for age, is_dead in dead_by_age.items():
        torch.manual_seed(0)
        models[age] = model = make_model()
        model[2].bias.data -= 10 * is_dead
        save_file(model.state_dict(), folder / f"step_{age}.safetensors")
    return models


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    models = write_run(folder := tmp_path_factory.mktemp("run"), {0: 0, 5: 1, 20: 0, 100: 1, 1000: 1})
    save_file(models[0].state_dict(), folder / "best.safetensors")
    for age in 5, 20:
        save_file({"moment": torch.zeros(3)}, folder / f"optimizer_{age}.safetensors")
    return tr.history(folder, make_model, DATA, "cross_entropy", **QUICK), models


def test_the_onset_is_where_it_stays_lost(found):
    history, table = found[0], found[0].to_frame()
    assert list(table.index) == [0, 5, 20, 100, 1000]
    assert list(table.verdict == "lost") == [False, True, False, True, True]
    assert (history.onset, history.unit) == (100, "step")
    assert history.left_out == ("best.safetensors",)


def test_each_part_is_what_its_own_function_gives(found):
    history, models = found
    row, given = history.to_frame().loc[20], (DATA, "cross_entropy")
    alone = tr.plasticity(models[20], *given, reference=make_model, **QUICK)
    assert (row.speed, row.final_loss) == pytest.approx((alone.speed.mean, alone.loss.mean), rel=0.01)
    assert row.readiness == tr.readiness(models[20], *given).readiness
    assert history.findings == tr.diagnose(models[1000], *given, reference=make_model).findings
    repairs = tr.repairs(models[1000], *given, reference=make_model, **QUICK)
    assert history.repairs.loss.tolist() == pytest.approx(repairs.loss.tolist(), rel=0.01)
    assert history.best_repair == repairs.loss.drop("fresh").idxmin()
    assert repairs.gap_closed[history.best_repair] > 0.9


def test_the_text_answers_when_where_and_what_to_do(found):
    text = str(found[0])
    assert "lost from step 100 on" in text
    assert "Layer 2 stands out from step 100 on. By the end, 100% of its 32 units are dead" in text
    assert f"Best repair: {found[0].best_repair}" in text and "best.safetensors" in text


def test_the_plot_shows_the_speeds_against_age(found):
    speed, *others = found[0].plot().axes
    (lost,) = (line for line in speed.lines if line.get_label() == "lost")
    assert list(lost.get_xdata()) == [5, 100, 1000] and all(each.lines for each in others)


def test_a_run_that_recovers_has_no_onset(tmp_path):
    write_run(tmp_path, {1: 1, 2: 0})
    history = tr.history(tmp_path, make_model, DATA, "cross_entropy", **QUICK)
    assert (history.onset, history.findings) == (None, {}) and str(history).startswith("No onset")


def test_no_repair_is_named_on_a_task_that_nothing_learns(tmp_path):
    model = write_run(tmp_path, {1: 0})[1]
    save_file({name: 4 * each for name, each in model.state_dict().items()}, tmp_path / "step_1.safetensors")
    noise = INPUTS, torch.randint(3, (600,), generator=torch.Generator().manual_seed(1))
    history = tr.history(tmp_path, make_model, noise, "cross_entropy", **QUICK)
    assert (history.repairs.loss_change_high.drop("fresh") < 0).any()
    assert history.best_repair is None and "No repair clearly helps" in str(history)
    assert history.plot().axes[0].get_title() == "Speed: not measured"


def test_a_long_run_fits_one_screen_and_its_models_are_let_go(tmp_path):
    write_run(tmp_path, {age: age >= 17 for age in range(30)})
    alive, counts = weakref.WeakSet(), []

    def counted():
        alive.add(model := make_model())
        counts.append(len(alive))
        return model

    gc.disable()
    try:
        history = tr.history(tmp_path, counted, DATA, "cross_entropy", lr=0.02, steps=30, diagnostics=())
    finally:
        gc.enable()
    lines = str(history).splitlines()
    assert history.onset == 17 and len(lines) <= 24 and max(map(len, lines)) <= 100
    assert all(f"step_{age}.safetensors" in str(history) for age in (0, 16, 17, 29))
    assert max(counts) <= 6


def test_the_reference_trains_once(tmp_path):
    def built_for(ages):
        models, built = write_run(tmp_path, dict.fromkeys(ages, 0)), []

        class Counted(nn.Sequential):
            def forward(self, inputs):
                built.append(self.training)
                return super().forward(inputs)

        tr.history(tmp_path, make_model, DATA, "cross_entropy", steps=5, reference=Counted(*models[0]))
        return sum(built)

    assert built_for(range(1)) == built_for(range(3)) > 0


def test_adapters_are_put_on_the_base_and_compared_with_fresh_ones(tmp_path):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    base = make_model()
    model = peft.get_peft_model(copy.deepcopy(base), peft.LoraConfig(r=4, target_modules=["0", "4"]))
    model.save_pretrained(tmp_path / "checkpoint-50")
    for name, each in model.named_parameters():
        each.data *= "lora" not in name
    model.save_pretrained(tmp_path / "checkpoint-100")
    for each in model.parameters():
        each.data *= torch.nan
    model.save_pretrained(tmp_path / "checkpoint-150")
    history = tr.history(tmp_path, lambda: copy.deepcopy(base), DATA, "cross_entropy", **QUICK)
    assert history.onset == 100 and history.to_frame().speed[50] == pytest.approx(1, abs=0.4)
    assert "holds NaN" in history.unusable[150]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"make_model": make_model()}, "must be a function that builds a model"),
        ({"make_model": lambda kept=make_model(): kept}, "new weights on each call"),  # noqa: B008
        ({"make_model": lambda: nn.Linear(8, 3)}, "does not fit the model"),
        ({"optimizer": torch.optim.SGD(make_model().parameters())}, "a live optimiser"),
        ({"data": (INPUTS * torch.nan, DATA[1])}, "the inputs hold NaN"),
        ({"diagnostics": "forecast"}, "depends on the step size"),
    ],
)
def test_bad_arguments_are_named(tmp_path, options, message):
    write_run(tmp_path, {1: 0, 2: 0})
    with pytest.raises((TypeError, ValueError), match=message):
        tr.history(tmp_path, **{"make_model": make_model, "data": DATA, "loss": "cross_entropy"} | options)


def test_unusable_checkpoints_are_named_and_the_rest_are_judged(tmp_path):
    state = write_run(tmp_path, {1: 0, 3: 1, 5: 1})[1].state_dict()
    (tmp_path / "step_0.safetensors").touch()
    save_file(state | {"0.bias": state["0.bias"] * torch.nan}, tmp_path / "step_4.safetensors")
    save_file({key: each * 1e30 for key, each in state.items()}, tmp_path / "step_6.safetensors")
    (tmp_path / "step_7.safetensors").write_bytes((tmp_path / "step_1.safetensors").read_bytes()[:-100])
    history = tr.history(tmp_path, make_model, DATA, "cross_entropy", **QUICK)
    table, reasons = history.to_frame(), history.unusable
    assert (list(table.index), sorted(reasons)) == ([1, 3, 5], [0, 4, 6, 7])
    assert "holds NaN" in reasons[4] and "NaN or infinite" in reasons[6] and "is damaged" in reasons[7]
    assert "Unusable: step 7, since" in str(history) and "and 1 more" in str(history)
    for age in reasons:
        (tmp_path / f"step_{age}.safetensors").unlink()
    clean = tr.history(tmp_path, make_model, DATA, "cross_entropy", **QUICK)
    assert history.onset == clean.onset == 3 and history.repairs.equals(clean.repairs)
    assert table.equals(clean.to_frame())


@pytest.mark.parametrize(
    ("verdicts", "onset"),
    [
        ("kept lost unclear lost lost", 5),
        ("kept unclear lost lost unclear", 20),
        ("kept lost fast lost lost", 100),
        ("kept lost unclear kept unclear", None),
    ],
)
def test_only_a_recovery_delays_the_onset(found, verdicts, onset):
    """A `fast` one is unclear too, but clearly faster than the lost ones."""
    rows = {}
    for (age, each), word in zip(found[0].checkpoints.items(), verdicts.split(), strict=True):
        speed = tr.Interval(*{"lost": (0.4, 0.3, 0.5), "fast": (0.7, 0.55, 0.95)}.get(word, (0.8, 0.45, 1.1)), 4)
        plasticity = replace(each.plasticity, verdict=word.replace("fast", "unclear"), speed=speed)
        rows[age] = each._replace(plasticity=plasticity)
    history = replace(found[0], checkpoints=rows)
    assert history.onset == onset
    assert ("checkpoint is unclear" in str(history)) == verdicts.endswith("unclear")


def test_without_labels_it_fits_random_targets_and_says_why(tmp_path):
    state = write_run(tmp_path, {1: 0, 2: 1})[1].state_dict()
    save_file({key: each * 1e30 for key, each in state.items()}, tmp_path / "step_3.safetensors")
    history = tr.history(tmp_path, make_model, INPUTS, "cross_entropy", lr=0.01, steps=100, repeats=2)
    assert history.onset == 2 and "the data has no labels" in str(history) and list(history.unusable) == [3]
    assert history.plot().axes[1].get_title() == "Readiness: not measured"


def test_a_model_without_hidden_layers(tmp_path):
    save_file(nn.Linear(8, 3).state_dict(), tmp_path / "epoch1.safetensors")
    history = tr.history(tmp_path, lambda: nn.Linear(8, 3), DATA, "cross_entropy", steps=5, repeats=1)
    assert history.findings == {} and "nan" not in str(history) and history.plot().axes
