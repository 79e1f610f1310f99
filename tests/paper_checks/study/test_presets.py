import json

import numpy as np
import pytest

import trainability as tr
from trainability.paper_checks.study.settings import settings_of


class Stop(Exception):
    pass


def recorded(out, **given):
    """What `bench` writes down before it starts to train."""

    def stop(estimate):
        raise Stop

    with pytest.raises(Stop):
        tr.bench("scr", out=out, announce=stop, workers=1, **given)
    return json.loads((out / "experiment.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("testbed", "preset", "sizes"),
    [
        ("scr", "quick", (4, 200, 1000, 41, 5, 10_000, 32)),
        ("scr", "standard", (8, 1000, 1000, 201, 10, 10_000, 128)),
        ("scr", "paper", (20, 1000, 1000, 201, 30, 10_000, 128)),
        ("pmnist", "quick", (2, 40, 2000, 9, 2, 1000, 16)),
        ("pmnist", "standard", (5, 800, 10_000, 41, 5, 10_000, 64)),
        ("pmnist", "dohare", (5, 115, 60_000, 6, 0, 10_000, 128)),
        ("pmnist", "paper", (20, 800, 10_000, 161, 10, 10_000, 128)),
    ],
)
def test_presets_have_the_protocols_sizes(testbed, preset, sizes):
    s = settings_of(testbed, preset, {})
    training = (s.runs, s.train_tasks, s.train_examples, s.train_tasks // s.checkpoint_every + 1)
    assert (*training, s.held_out_tasks, s.held_out_examples, s.rollouts) == sizes


def test_spellings_of_one_experiment_are_equal(tmp_path):
    typed = {"steps": "10, 1,10", "widths": "7", "runs": "3", "remedies": "weight_decay,none"}
    coded = {"steps": np.array([1, 10]), "widths": 7, "runs": np.int64(3), "remedies": ["none", "weight_decay"]}
    assert recorded(tmp_path / "typed", **typed) == recorded(tmp_path / "coded", **coded)


def test_a_presets_ablation_shrinks_with_the_held_out_set(tmp_path):
    assert recorded(tmp_path, held_out_examples=500)["settings"]["subsample_sizes"] == [10, 100]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"rolouts": 3}, "did you mean 'rollouts'"),
        ({"runs": 0}, "runs cannot be 0"),
        ({"runs": 2.5}, "runs cannot be 2.5"),
        ({"runs": True}, "true or false"),
        ({"lr": "nan"}, "lr cannot be"),
        ({"widths": ""}, "widths cannot be"),
        ({"activation": "rleu"}, "'relu'"),
        ({"epochs": 2}, "it is for tr.study"),
        ({"tuning_runs": 5}, "give tune"),
        ({"weight_decay": 0.5}, "add weight_decay to remedies"),
        ({"checkpoint_every": 999}, "no checkpoints to rank"),
        ({"subsample_sizes": 10**6}, "held_out_examples"),
        ({"runs": 10**9}, "limit"),
        ({"widths": (10**5, 10**5)}, "reduce widths"),
        ({"steps": (10**9,)}, "reduce rollouts, steps"),
        ({"held_out_examples": 10**12}, "reduce held_out_examples"),
        ({"train_examples": 10**12}, "reduce train_examples"),
        ({"sampled_batches": 10**12}, "reduce sampled_batches"),
        ({"remedies": "weight_decay", "weight_decay": 100}, "weight_decay × train_lr"),
        ({"remedies": "prayer"}, "unknown remedy"),
        ({"testbed": "pmnist", "slow_bits": 3}, "another testbed"),
        ({"testbed": "pmnist", "held_out_examples": 1001}, "only 1,000 test images"),
    ],
)
def test_bad_settings_name_their_cause(tmp_path, monkeypatch, chosen, message):
    monkeypatch.delenv("TRAINABILITY_MNIST_DIR", raising=False)
    with pytest.raises((ValueError, TypeError), match=message):
        tr.bench(out=tmp_path, **{"testbed": "scr"} | chosen)


def test_a_file_changes_the_preset_and_a_keyword_changes_the_file(tmp_path):
    config = tmp_path / "mine.toml"
    config.write_bytes('preset = "paper"\r\nruns = 3\r\ntrain-lr = 0.5 # η\r\n'.encode("utf-8-sig"))
    record = recorded(tmp_path / "out", config=config, runs=2)
    settings = tr.Settings(**record["settings"])
    assert (record["preset"], settings.runs, settings.train_lr, settings.held_out_tasks) == ("paper", 2, 0.5, 30)
    for text, message in [("runs = = 3", r"mine\.toml is not TOML.*line 1"), ("testbed = 'pmnist'", "for the testbed")]:
        config.write_text(text)
        with pytest.raises(ValueError, match=message):
            tr.bench("scr", out=tmp_path / "new", config=config)
