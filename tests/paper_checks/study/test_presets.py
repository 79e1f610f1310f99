import numpy as np
import pytest

from trainability.paper_checks.study.settings.presets import choose_settings, given_settings, settings_of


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


def test_spellings_of_one_experiment_are_equal():
    typed = {"steps": "10, 1,10", "widths": "7", "runs": "3", "remedies": "weight_decay,none"}
    coded = {"steps": np.array([1, 10]), "widths": 7, "runs": np.int64(3), "remedies": ["none", "weight_decay"]}
    assert settings_of("scr", "quick", typed) == settings_of("scr", "quick", coded)


def test_a_presets_ablation_shrinks_with_the_held_out_set():
    assert settings_of("scr", "quick", {"held_out_examples": 500}).subsample_sizes == (10, 100)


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
        ({"testbed": "pmnist"}, "are for the testbed"),
        ({"weight_decay": 0.5}, "add weight_decay to remedies"),
        ({"checkpoint_every": 999}, "no checkpoints to rank"),
        ({"subsample_sizes": 10**6}, "held_out_examples"),
        ({"runs": 10**9}, "limit"),
    ],
)
def test_bad_settings_name_their_cause(chosen, message):
    with pytest.raises((ValueError, TypeError), match=message):
        settings_of("scr", "quick", chosen)


def test_a_file_changes_the_preset_and_a_keyword_changes_the_file(tmp_path):
    config = tmp_path / "mine.toml"
    config.write_bytes('preset = "paper"\r\nruns = 3\r\ntrain-lr = 0.5 # η\r\n'.encode("utf-8-sig"))
    preset, settings = choose_settings("scr", None, given_settings(config, {"runs": 2}))
    assert (preset, settings.runs, settings.train_lr, settings.held_out_tasks) == ("paper", 2, 0.5, 30)
    config.write_text("runs = = 3")
    with pytest.raises(ValueError, match=r"mine\.toml is not TOML.*line 1"):
        given_settings(config, {})
