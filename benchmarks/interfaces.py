"""Every command and public function, on a small and a large input, each in a new process: start-up counts.

    python benchmarks/interfaces.py [--folder DIR] [WORD ...]        only the cases whose names hold one of the words

The models and data are in `interface_inputs.py`. Some cases read what earlier ones wrote, so give the same new
`--folder` to run the table in parts. The first run may compile the engine.
"""

import shutil
import subprocess
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import TRAINABILITY, run_python

HERE = Path(__file__).parent


def python(*programs: str) -> tuple[list[str], ...]:
    return tuple(["-c", code] for code in programs)


def function(*calls: str) -> tuple[list[str], ...]:
    return python(*(f"from mine import *; {code}" for code in calls))


def sized(code: str, small: int, large: int) -> tuple[str, tuple[list[str], ...]]:
    return f"n = {small:,} and {large:,}", function(code.format(n=small), code.format(n=large))


def command(*lines: str) -> tuple[list[str], ...]:
    return tuple([*TRAINABILITY, *line.split()] for line in lines)


DIAGNOSE = "--model mine.py:mlp --loss cross_entropy --data"
BY_READINESS = f"--rank-by readiness {DIAGNOSE}"
MEASURES = ("readiness", "k_step_gain", "forecast", "diagnose", "plasticity", "repairs")
PROVE = "import trainability as tr, statements; assert tr.proofs.prove(statements.{}).holds"
RUNS = {"run3": 500, "run30": 50_000}
RANK = "import numpy as np, trainability as tr; tr.ranking_accuracy(*np.random.rand(2, 20, 30, {}))"
CASES = {
    "`import torch`, for scale": ("", function("pass")),
    "`--help`": ("", command("--help")),
    "`verify`": ("one claim, and all", command("verify strength-ceiling", "verify")),
    "`verify --report`": (
        "one claim, and all",
        command("verify strength-ceiling --report a.html", "verify --report b.html"),
    ),
    "`verify FILE.py:NAME`": (
        "3 and 30 variables",
        command("verify statements.py:of_3", "verify statements.py:of_30"),
    ),
    "`tr.proofs.prove`": ("3 and 30 variables", python(PROVE.format("of_3"), PROVE.format("of_30"))),
    "`verify --coq`": (
        "one claim, and all",
        command("verify readiness-bound-sharp --coq coq1", "verify --coq coq2"),
    ),
    "`tr.proofs.prove`, a rate": ("2 and 6 steps", python(PROVE.format("rate(2)"), PROVE.format("rate(6)"))),
    "`counterexample`": (
        "n = 10 and 3,000",
        command("counterexample twins --n 10 --out c", "counterexample twins --n 3000 --out d"),
    ),
    **{
        f"`check-bound`, {kind}": (
            "200 and 2,000 cases",
            command(*(f"check-bound {options} --examples {count}" for count in (200, 2000))),
        )
        for kind, options in (
            ("one step", ""),
            ("k = 5", "--bound k-step --horizon 5"),
            ("a statement", "--bound statements.py:descends"),
        )
    },
    "`diagnose`, .npz": (
        "1 × 500 and 5 × 50,000",
        command(f"diagnose 0.pt {DIAGNOSE} 500.npz", f"diagnose 0.pt 1.pt 2.pt 3.pt 4.pt {DIAGNOSE} 50000.npz"),
    ),
    "`diagnose run/`": (
        "3 × 500 and 30 × 50,000",
        command(*(f"diagnose {run} {DIAGNOSE} {n}.npz" for run, n in RUNS.items())),
    ),
    "`diagnose run/ --report`": (
        "the same",
        command(*(f"diagnose {run} {DIAGNOSE} {n}.npz --report {n}.html" for run, n in RUNS.items())),
    ),
    "`tr.history`": (
        "the same",
        function(*(f"tr.history('{run}', mlp, data({n}), 'cross_entropy')" for run, n in RUNS.items())),
    ),
    "`diagnose --rank-by readiness`, .npz": (
        "1 × 500 and 5 × 50,000",
        command(f"diagnose 0.pt {BY_READINESS} 500.npz", f"diagnose 0.pt 1.pt 2.pt 3.pt 4.pt {BY_READINESS} 50000.npz"),
    ),
    "`diagnose --rank-by readiness`, CSV": (
        "n = 500 and 50,000",
        command(f"diagnose 0.pt {BY_READINESS} 500.csv", f"diagnose 0.pt {BY_READINESS} 50000.csv"),
    ),
    "`audit`": ("a gradient norm, and `gain`", command("audit mine.py:gradient_norm", "audit gain")),
    "`audit --target outcome`": (
        "a gradient norm, and `readiness`",
        command("audit mine.py:gradient_norm --target outcome", "audit readiness --target outcome"),
    ),
    "`bench scr`": ("2 and 20 runs of `quick`", command("bench scr --runs 2 --out e", "bench scr --runs 20 --out f")),
    "`bench --from`": (
        "those folders, at another step",
        command(*(f"bench scr --from {out} --lr 0.003 --out {out}2" for out in "ef")),
    ),
    "`bench --metric`": (
        "those folders",
        command(*(f"bench scr --out {out} --metric mine.py:gradient_norm" for out in "ef")),
    ),
    "`tr.load_results`": (
        "those folders",
        python(*(f"import trainability as tr; tr.load_results('{out}').cells" for out in "ef")),
    ),
    "`bench --remedies`": (
        "three remedies, 2 and 20 runs",
        command(*(f"bench scr --remedies none,redo,l2_init --runs {runs} --out g{runs}" for runs in (2, 20))),
    ),
    "`bench --tune`": (
        "two remedies, 2 and 6 settings",
        command(*(f"bench scr --remedies none,l2_init --held-out-tasks 0 --tune {n} --out h{n}" for n in (2, 6))),
    ),
    "`tr.study`, CNN": sized("study({n})", 200, 2000),
    "`tr.ranking_accuracy`": ("600 × 100 and 600 × 1,000 checkpoints", python(RANK.format(100), RANK.format(1000))),
    "2,000 steps of Adam, for scale": ("widths 200 and 2,000", function("train(200)", "train(2000)")),
    **{
        f"the same with `{name}`": (
            "widths 200 and 2,000",
            function(*(f"train({width}, tr.remedies.{name}())" for width in (200, 2000))),
        )
        for name in ("ContinualBackprop", "FIRE", "ReGraMa", "SelectiveReinit")
    },
    **{
        f"{library}, {'with its callback' if measured else 'for scale'}": (
            "small and large models",
            function(*(f"with_{library.lower()}({width}, {measured})" for width in (32, 256))),
        )
        for library in ("Lightning", "Transformers", "PPO")
        for measured in (False, True)
    },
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
    "`tr.plasticity`, no labels": sized("tr.plasticity(mlp(), data({n})[0])", 500, 50_000),
    "`tr.diagnose(…).layers`": ("5 and 50 layers", function("layers(5)", "layers(50)")),
    "`tr.stuck_network`": sized("tr.stuck_network(torch.randn({n}, 3072), torch.randn({n}), 'mse')", 200, 2000),
    "`tr.stalling_labels`": sized("tr.stalling_labels(mlp()[:3].append(nn.Linear(60, 1)), data({n})[0])", 200, 2000),
    "`tr.strongest_labels`": sized("tr.strongest_labels(mlp(), data({n})[0])", 500, 20_000),
}


def measure(arguments: list[str], folder: str) -> str:
    try:
        usage = run_python(*arguments, cwd=folder, may_fall="audit" in arguments)
    except subprocess.CalledProcessError as error:
        return f"failed with status {error.returncode}"
    return f"{usage.seconds:.1f} s, {usage.megabytes:.0f} MB"


def print_table(words: list[str], folder: str) -> None:
    if not Path(folder, "mine.py").exists():
        Path(folder).mkdir(exist_ok=True)
        shutil.copy(HERE / "interface_inputs.py", Path(folder, "mine.py"))
        shutil.copy(HERE / "interface_statements.py", Path(folder, "statements.py"))
        run_python("mine.py", cwd=folder)
    print("| | inputs | small | large |\n| --- | --- | --- | --- |")
    for name, (inputs, runs) in CASES.items():
        if not words or any(word in name for word in words):
            cells = [measure(arguments, folder) for arguments in runs]
            print(f"| {name} | {inputs} | {' | '.join([*cells, ''][:2])} |", flush=True)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--folder")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        print_table(options.words, options.folder or scratch)
