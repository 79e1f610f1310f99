"""Every command and public function, on a small and a large input, each in a new process: start-up counts.

    python benchmarks/interfaces.py [WORD]        only the cases whose name holds WORD

None of the inputs is one that the code was tuned on. Run it twice: the first run may compile the engine.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import TRAINABILITY, run_python

USER_CODE = """
import numpy as np, torch, trainability as tr
from torch import nn

def mlp():
    return nn.Sequential(nn.Linear(90, 200), nn.Tanh(), nn.Linear(200, 60), nn.Tanh(), nn.Linear(60, 7))

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(9, 48, batch_first=True), nn.Linear(48, 7)

    def forward(self, x):
        return self.head(self.rnn(x.view(-1, 10, 9))[0][:, -1])

def data(n):
    return torch.randn(n, 90), torch.randint(7, (n,))

def gradient_norm(model, inputs, labels, loss):
    return sum(g.square().sum() for g in torch.autograd.grad(loss(model(inputs), labels), model.parameters()))

if __name__ == "__main__":
    for index in range(5):
        torch.save(mlp().state_dict(), f"{index}.pt")
    for n in 500, 50_000:
        x, y = data(n)
        np.savez(f"{n}.npz", inputs=x, labels=y)
        np.savetxt(f"{n}.csv", np.c_[x, y], "%.6g", ",", header="x," * 90 + "label", comments="")
"""


def function(small: str, large: str | None = None) -> tuple[list[str], ...]:
    return tuple(["-c", f"from mine import *; {code}"] for code in (small, large) if code)


def sized(code: str, small: int, large: int) -> tuple[str, tuple[list[str], ...]]:
    return f"n = {small:,} and {large:,}", function(code.format(n=small), code.format(n=large))


def command(*lines: str) -> tuple[list[str], ...]:
    return tuple([*TRAINABILITY, *line.split()] for line in lines)


DIAGNOSE = "--rank-by readiness --model mine.py:mlp --loss cross_entropy --data"
MEASURES = ("readiness", "k_step_gain", "forecast", "diagnose")
CASES = {
    "`import torch`, for scale": ("", function("pass")),
    "`--help`": ("", command("--help")),
    "`verify`": ("one claim, and all", command("verify strength-ceiling", "verify")),
    "`verify --report`": (
        "one claim, and all",
        command("verify strength-ceiling --report a.html", "verify --report b.html"),
    ),
    "`counterexample`": (
        "n = 10 and 3,000",
        command("counterexample twins --n 10 --out c", "counterexample twins --n 3000 --out d"),
    ),
    "`check-bound`": ("200 and 10,000 cases", command("check-bound --examples 200", "check-bound --examples 10000")),
    "`diagnose --rank-by readiness`, .npz": (
        "1 × 500 and 5 × 50,000",
        command(f"diagnose 0.pt {DIAGNOSE} 500.npz", f"diagnose 0.pt 1.pt 2.pt 3.pt 4.pt {DIAGNOSE} 50000.npz"),
    ),
    "`diagnose --rank-by readiness`, CSV": (
        "n = 500 and 50,000",
        command(f"diagnose 0.pt {DIAGNOSE} 500.csv", f"diagnose 0.pt {DIAGNOSE} 50000.csv"),
    ),
    "`audit`": ("a gradient norm, and `gain`", command("audit mine.py:gradient_norm", "audit gain")),
    "`bench scr`": ("2 and 24 runs of `quick`", command("bench scr --runs 2 --out e", "bench scr --runs 24 --out f")),
    "`bench --metric`": (
        "on those folders",
        command(*(f"bench scr --out {out} --metric mine.py:gradient_norm" for out in "ef")),
    ),
    "`tr.load_results`": ("those folders", function("tr.load_results('e').cells", "tr.load_results('f').cells")),
    "`tr.load_counterexample`": (
        "n = 10 and 3,000",
        function("tr.load_counterexample('c')", "tr.load_counterexample('d')"),
    ),
    "`tr.effective_rank`, `tr.energy_rank`": sized(
        "m = torch.randn({n}, 300); tr.effective_rank(m), tr.energy_rank(m)", 500, 50_000
    ),
    **{f"`tr.{name}`, MLP": sized(f"tr.{name}(mlp(), data({{n}}), 'cross_entropy')", 500, 50_000) for name in MEASURES},
    **{
        f"`tr.{name}`, GRU": sized(f"tr.{name}(Recurrent(), data({{n}}), 'cross_entropy')", 500, 5000)
        for name in MEASURES
    },
    "`tr.stalling_labels`": sized("tr.stalling_labels(mlp()[:3].append(nn.Linear(60, 1)), data({n})[0])", 200, 2000),
    "`tr.strongest_labels`": sized("tr.strongest_labels(mlp(), data({n})[0])", 500, 20_000),
}


def measure(arguments: list[str], folder: str) -> str:
    try:
        usage = run_python(*arguments, cwd=folder, may_fall="audit" in arguments)
    except subprocess.CalledProcessError as error:
        return f"failed with status {error.returncode}"
    return f"{usage.seconds:.1f} s, {usage.megabytes:.0f} MB"


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        Path(scratch, "mine.py").write_text(USER_CODE, encoding="utf-8")
        run_python("mine.py", cwd=scratch)
        print("| | inputs | small | large |\n| --- | --- | --- | --- |")
        for name, (inputs, runs) in CASES.items():
            if "".join(sys.argv[1:]) in name:
                cells = [measure(arguments, scratch) for arguments in runs]
                print(f"| {name} | {inputs} | {' | '.join([*cells, ''][:2])} |", flush=True)
