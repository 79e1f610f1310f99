import json
import runpy
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import trainability as tr
from tests.marks import reads_pickles

SCOPE_OF_READINESS = "speak of the next few small steps"
FACTORY = """
from torch import nn

def build():
    print("chatter")
    return nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 3))

def broken():
    return 1 / 0
"""
INPUTS, LABELS = torch.arange(24.0).view(12, 2).sin(), torch.arange(12) % 3


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(FACTORY)
    build = runpy.run_path("net.py")["build"]
    torch.manual_seed(0)
    dead, alive = build(), build()
    dead[0].bias.data.fill_(-9)
    dead[2].bias.data.zero_()
    save_file(dead.state_dict(), "[red]dead.safetensors")
    save_file(alive.state_dict(), "alive.safetensors")
    np.savez("data.npz", inputs=INPUTS.double(), labels=LABELS, names=["not", "used"])
    save_file({"inputs": INPUTS, "labels": LABELS}, "data.safetensors")
    np.savetxt("data.csv", np.c_[LABELS, INPUTS], delimiter=",", header="label,a,b", comments="")
    return {"alive.safetensors": alive, "[red]dead.safetensors": dead}


@pytest.fixture
def run(models, run_here):
    usual = ["[red]dead.safetensors", "alive.safetensors", "--model", "net.py:build", "--data", "data.npz"]
    return partial(run_here, "diagnose", *usual, "--loss", "cross_entropy")


@pytest.mark.parametrize("data", ["data.npz", "data.safetensors", "data.csv"])
def test_json_matches_the_function(run, models, data):
    status, out, _ = run("--data", data, "--json")
    rows = json.loads(out)["checkpoints"]
    assert (status, [row["checkpoint"] for row in rows]) == (0, list(models))
    for row, model in zip(rows, models.values(), strict=True):
        expected = tr.diagnose(model, (INPUTS, LABELS), "cross_entropy").to_dict()
        assert {name: row[name] for name in expected} == expected


@reads_pickles
def test_a_torch_file_gives_the_same_as_safetensors(run, models):
    torch.save(models["alive.safetensors"].state_dict(), "alive.pt")
    rows = json.loads(run("alive.pt", "--json")[1])["checkpoints"]
    losses = {row["checkpoint"]: row["loss"] for row in rows}
    assert losses["alive.pt"] == losses["alive.safetensors"]


def test_the_table_ranks_and_keeps_names_as_text(run):
    _, out, _ = run()
    assert out.index("1     alive.safetensors") < out.index("2     [red]dead.safetensors")
    _, out, _ = run("--diagnostic", "loss", "--rank-by", "dormant_fraction")
    assert out.index("alive") < out.index("dead") and "readiness" not in out


def test_it_ranks_by_plasticity_where_readiness_prefers_a_bad_start(run, models):
    inputs = torch.randn(300, 2)
    data = inputs, (inputs[:, 0] > 0).long() + (inputs[:, 1] > 0)
    np.savez("data.npz", inputs=data[0], labels=data[1])
    models["[red]dead.safetensors"][2].bias.data[0] = 1.2
    save_file(models["[red]dead.safetensors"].state_dict(), "[red]dead.safetensors")
    options = "--optimizer", "sgd", "--lr", "0.3", "--steps", "90", "--batch-size", "16", "--diagnostic", "plasticity"
    document = json.loads(run(*options, "--json")[1])
    assert document["training"].startswith("SGD at step size 0.3, 90 steps of 16")
    factory = runpy.run_path("net.py")["build"]
    for row, model in zip(document["checkpoints"], models.values(), strict=True):
        expected = tr.plasticity(model, data, "cross_entropy", torch.optim.SGD, 0.3, 16, 90, factory)
        assert row["plasticity"]["gap"] == pytest.approx(vars(expected.gap), abs=1e-4)
    assert row["plasticity"]["verdict"] == "lost"
    _, out, _ = run()
    assert out.index("alive") < out.index("dead") < out.index("Adam at step size 0.001, 300 steps of 32")
    assert out.count(SCOPE_OF_READINESS) == 1
    _, out, _ = run("--rank-by", "readiness")
    assert out.index("dead") < out.index("alive") < out.index(SCOPE_OF_READINESS) and "Adam" not in out


def test_it_names_each_route_and_says_why_it_is_slow(run, models):
    options = "--diagnostic", "plasticity", "--diagnostic", "readiness", "--diagnostic", "weight_norm", "--steps", "5"
    with tr.force(route="loop"):
        row, text = json.loads(run(*options, "--json")[1])["checkpoints"][0], run(*options)[1]
    forced = {"name": "loop", "reason": "it was forced"}
    assert row["plasticity"]["route"] == row["details"]["readiness"]["route"] == forced
    assert row["details"]["weight_norm"]["route"] is None
    assert text.count("which is slow, since it was forced.") == 1 and "slow" not in run(*options)[1]


def test_the_probe_learns_with_the_chosen_optimiser(run, models):
    _, out, _ = run("--diagnostic", "probe", "--optimizer", "sgd", "--lr", "0.3", "--batch-size", "1", "--json")
    found = {row["checkpoint"]: row["probe"] for row in json.loads(out)["checkpoints"]}
    probe = partial(tr.diagnose, data=(INPUTS, LABELS), loss="cross_entropy", batch_size=1, lr=0.3, diagnostics="probe")
    assert found == {name: probe(model, optimizer=torch.optim.SGD)["probe"] for name, model in models.items()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["missing.pt"], "no such file: missing.pt"),
        (["--model", "net.py:broken"], "ZeroDivisionError"),
        (["--model", "net.py"], "FILE.py:FUNCTION"),
        (["--data", "net.py"], "must be a .npz"),
        (["--loss", "mse"], "output of shape (3,)"),
        (["--optimizer", "adamm"], "did you mean 'adam'"),
        (["--rank-by", "plastic"], "did you mean 'plasticity'"),
        (["--steps", "0"], "steps must be at least 1"),
        (["--device", "abacus"], "device 'abacus'"),
    ],
)
def test_bad_input_is_one_line_and_status_two(run, options, message):
    status, out, errors = run(*options)
    assert (status, out) == (2, "")
    assert message in errors.splitlines()[-1]


NEXT_TOKEN = """
from torch import nn

class Bigram(nn.Embedding):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, input_ids, labels=None):
        logits, labels = super().forward(input_ids), input_ids if labels is None else labels
        return nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:]), logits
"""


@pytest.mark.parametrize(("loss", "arrays"), [("cross_entropy", 2), ("model", 2), ("model", 1)])
def test_a_model_that_takes_its_labels(loss, arrays, run_here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bigram.py").write_text(NEXT_TOKEN)
    model, tokens = runpy.run_path("bigram.py")["Bigram"](), LABELS.view(3, 4)
    save_file(model.state_dict(), "bigram.safetensors")
    np.savez("data.npz", **dict.fromkeys(["input_ids", "labels"][:arrays], tokens.numpy().astype(np.uint16)))
    usual = ["bigram.safetensors", "--model", "bigram.py:Bigram", "--data", "data.npz", "--diagnostic", "loss"]
    _, out, _ = run_here("diagnose", *usual, "--loss", loss, "--json")
    assert json.loads(out)["checkpoints"][0]["loss"] == pytest.approx(model(tokens)[0].item())


@pytest.fixture
def run_folder(models, run_here, tmp_path):
    """As the Hugging Face Trainer leaves one: a folder for each checkpoint, and the final model beside them."""
    inputs = torch.randn(300, 2)
    np.savez("data.npz", inputs=inputs, labels=(inputs[:, 0] > 0).long() + (inputs[:, 1] > 0))
    for name, model in zip(["checkpoint-90", "checkpoint-100"], models.values(), strict=True):
        (folder := tmp_path / "run" / name).mkdir(parents=True)
        (folder / "optimizer.pt").touch()
        save_file(model.state_dict(), folder / "model.safetensors")
    save_file(model.state_dict(), "run/model.safetensors")
    (tmp_path / "run/<b>notes.bin").touch()
    usual = "--model", "net.py:build", "--data", "data.npz", "--loss", "cross_entropy", "--lr", "0.03", "--steps", "60"
    return partial(run_here, "diagnose", *usual)


def test_a_folder_gets_its_history(run_folder):
    status, out, _ = run_folder("run")
    assert status == 0 and max(map(len, out.splitlines())) <= 100
    assert out.index("lost from checkpoint 100 on") < out.index("checkpoint-90") < out.index("checkpoint-100")
    assert (
        "Layer 0 stands out from checkpoint 100 on. By the end, 100% of" in out
        and "Best repair: " in out
        and "readiness" not in out
    )
    assert run_folder("run/checkpoint-*")[1].splitlines()[:5] == out.splitlines()[:5]


def test_json_and_the_report_have_the_other_diagnostics(run_folder, models, tmp_path):
    document = json.loads(run_folder("run", "--json", "--report", "page.html")[1])
    young, old = document["checkpoints"]
    assert (document["onset"], young["age"], old["plasticity"]["verdict"]) == (100, 90, "lost")
    assert old["layers"]["0"]["active_fraction"] == 0 and list(document["findings"]) == ["0"]
    assert document["repairs"][document["best_repair"]]["loss"] < document["repairs"]["none"]["loss"]
    expected = tr.diagnose(models["alive.safetensors"], tuple(np.load("data.npz").values()), "cross_entropy")
    assert {name: young[name] for name in expected} == dict(expected)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "lost from checkpoint 100 on" in page and "data:image/png" in page and "entk rank" in page
    assert "&lt;b&gt;notes.bin" in page and "<b>" not in page


def test_names_stay_text_in_the_report_and_a_damaged_file_is_named(run_folder, models, tmp_path):
    (tmp_path / "named.py").write_text(
        "from collections import OrderedDict\nfrom torch import nn\n"
        "def build(): return nn.Sequential(OrderedDict(zip(['<i>$\\\\x$', 'f', '<u>'], "
        "[nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 3)])))"
    )
    (tmp_path / "named").mkdir()
    model = runpy.run_path("named.py")["build"]()
    model[0].bias.data -= 100
    save_file(model.state_dict(), "named/<b>1.safetensors")
    (tmp_path / "named/<b>2.safetensors").touch()
    document = json.loads(run_folder("named", "--model", "named.py:build", "--json", "--report", "page.html")[1])
    assert [(age, "is damaged" in reason) for age, reason in document["unusable"].items()] == [("2", True)]
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Layer &lt;i&gt;$" in page and "&lt;u&gt;.weight" in page and "&lt;b&gt;2.safetensors is damaged" in page
    assert not any(tag in page for tag in ("<i>", "<u>", "<b>"))


def test_one_models_folder_is_a_checkpoint_and_a_run_can_still_be_ranked(run_folder):
    assert json.loads(run_folder("run/checkpoint-90", "--json")[1])["ranked_by"] == "plasticity"
    ranked = json.loads(run_folder("run", "--rank-by", "active_fraction", "--json")[1])["checkpoints"]
    assert [row["active_fraction"] for row in ranked] == [1, 0]


def test_a_report_never_replaces_another_file(run_folder, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    assert run_folder("run", "--report", "mine.html")[0] == 2 and (tmp_path / "mine.html").read_text() == "mine"


def test_the_shares_of_units_need_no_loss_and_no_labels(models, run_here):
    np.savez("inputs.npz", inputs=INPUTS)
    line = "diagnose", "[red]dead.safetensors", "--model", "net.py:build", "--data", "inputs.npz", "--diagnostic"
    assert json.loads(run_here(*line, "dormant_fraction", "--json")[1])["checkpoints"][0]["dormant_fraction"] == 1
    assert "readiness depends on the loss" in run_here(*line, "readiness")[2]
