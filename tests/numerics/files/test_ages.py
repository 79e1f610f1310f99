import pytest

from trainability.numerics.files.ages import by_age


@pytest.fixture
def run(tmp_path):
    def found(names):
        for name in names.split():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).touch()
        return by_age(tmp_path)

    return found


@pytest.mark.parametrize(
    ("names", "ages", "unit"),
    [
        ("step_1000.pt step_200.pt step_0.pt ._step_3.pt notes_1.txt", [0, 200, 1000], "step"),
        ("checkpoint-500/model.safetensors checkpoint-1000/model.safetensors", [500, 1000], "checkpoint"),
        ("epoch=3-step=1200.ckpt epoch=3-step=1000.ckpt epoch=10-step=4000.ckpt", [1000, 1200, 4000], "step"),
        ("epoch=3-val_loss=0.25.ckpt epoch=10-val_loss=1.00.ckpt", [3, 10], "epoch"),
        ("version_0/checkpoints/epoch=3-step=1200.ckpt", [1200], "step"),
        ("model_v2_task10.pt model_v2_task9.pt model_v1_task1.pt", [1, 9, 10], "task"),
        ("m_1e6.pt m_10k.pt m_1.5M.pt m_0.pt m_2e+06.pt", [0, 10_000, 1_000_000, 1_500_000, 2_000_000], "age"),
        ("ppo_seed1_1000_steps.zip ppo_seed1_500_steps.zip", [500, 1000], "step"),
        ("step20_reward9.pt step100_reward-3.pt", [20, 100], "step"),
        ("resnet18_000.pth.tar resnet18_001.pth.tar", [0, 1], "age"),
        ("10/model.pt 9/model.pt", [9, 10], "age"),
        ("lr1e-3_iter100.pt lr1e-3_iter20.pt", [20, 100], "iter"),
        ("step1200_epoch3.pt step1000_epoch3.pt", [1000, 1200], "step"),
        ("optimized_1.pt optimized_2.pt optim_1.pt optim_2.pt", [1, 2], "age"),
        ("step1.pt step2.pt step1_optimizer.pt step2_optimizer.pt", [1, 2], "step"),
        ("model_and_optimizer_1.pt model_and_optimizer_2.pt", [1, 2], "age"),
        ("Step-20.PT Step-100.PT", [20, 100], "step"),
    ],
)
def test_the_age_is_the_number_that_differs(run, names, ages, unit):
    found = run(names)
    assert (list(found.paths), found.unit, found.left_out) == (ages, unit, ())


def test_what_has_no_age_is_named_and_an_optimisers_state_is_passed_over(run):
    found = run("model_1.pt model_2.pt optimizer_1.pt optimizer_2.pt best.pt last-v1.ckpt")
    assert [each.name for each in found.paths.values()] == ["model_1.pt", "model_2.pt"]
    assert found.left_out == ("best.pt", "last-v*.ckpt")


def test_a_copy_of_the_best_gives_way_to_the_regular_checkpoint(run):
    found = run("epoch1.pt epoch5.pt best_epoch5.pt")
    assert (found.paths[5].name, found.left_out) == ("epoch5.pt", ("best_epoch*.pt",))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("seed1_step100.pt seed2_step100.pt", "clearly the age in names such as seed1_step100.pt, seed2_step100.pt"),
        ("task1_epoch5.pt task2_epoch3.pt", "clearly the age"),
        ("seed1/step_10.pt seed1/step_30.pt seed2/step_20.pt", "clearly the age"),
        ("m_1_5.pt m_2_7.pt", "clearly the age"),
        ("model_1.pt model_2.pt ema_1.pt ema_2.pt", r"ema_\*.pt and model_\*.pt are two series"),
        ("model_1.pt model_2.pt model_3.pt best_epoch1.pt best_epoch2.pt", "two series"),
        ("step_1_000.pt step_20_000.pt", "clearly the age"),
        ("best.pt last.pt", "no number in names such as best.pt"),
        ("acc_0.9.pt acc_0.95.pt", "no one whole number"),
        ("notes.txt", "found no checkpoints"),
    ],
)
def test_a_doubt_is_an_error_that_names_its_cause(run, names, message):
    with pytest.raises(ValueError, match=message):
        run(names)


def test_a_pattern_or_a_dict_settles_it(tmp_path):
    for name in "task1_epoch5.pt", "task2_epoch3.pt":
        (tmp_path / name).touch()
    assert list(by_age(tmp_path / "task2*").paths) == [3]
    assert list(by_age({7: tmp_path / "task1_epoch5.pt", 2: tmp_path / "task2_epoch3.pt"}).paths) == [2, 7]
