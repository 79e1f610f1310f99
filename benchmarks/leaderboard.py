"""Every remedy on three testbeds that lose plasticity, tuned alike on other seeds. Running it again resumes.

    python benchmarks/leaderboard.py FOLDER MNIST_DIR [--workers N] [--only TESTBED ...]

The protocols were chosen with `none` alone, on other seeds, and the settings below before any remedy's result was seen.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

import trainability as tr
from trainability.paper_checks.study.scores import performance_of
from trainability.paper_checks.study.settings import as_text

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import random_labels
import warm_start

# Up to three settings each. These runs have a few thousand steps, so periods are short and penalties strong.
PLAIN = {
    "none": "none",
    "weight_decay": "weight_decay(weight_decay=[0.01, 0.1, 1])",
    "shrink_perturb": "shrink_perturb(shrink=[0.1, 0.4, 0.8])",
    "l2_init": "l2_init(strength=[1e-3, 1e-2, 1e-1])",
    "weight_clipping": "weight_clipping(kappa=[1, 2, 4])",
    "spectral": "spectral(strength=[1e-3, 1e-2, 1e-1])",
    "upgd": "upgd",
    "reset_head": "reset_head",
    "fire": "fire",
    "selective_reinit": "selective_reinit(every=128, threshold=[1e-6, 1e-5, 1e-4])",
    "redo": "redo(every=128, threshold=[0.025, 0.1, 0.3])",
    "regrama": "regrama(every=128, threshold=[0.01, 0.1, 0.3])",
    "self_normalized_resets": "self_normalized_resets(patience=[100, 1000, 10000])",
    "continual_backprop": "continual_backprop(utility=adaptable_contribution, replacement_rate=[1e-4, 1e-3, 1e-2])",
}
# The projection needs a normalisation before each ReLU, so that network has a baseline of its own.
NORMALIZED = {"layer_norm": "none", "normalize_project": "normalize_project(every=[1, 10, 100])"}


def permuted(data_dir: str, normalized: bool, **settings: Any) -> tr.Results:
    sizes = {"runs": 5, "widths": (32, 32), "train_tasks": 60, "train_examples": 1600, "train_batch_size": 16}
    tuning = {"tune": 3, "tune_by": "accuracy", "tuning_lrs": (0.0005, 0.0015, 0.0045, 0.0135), "tuning_runs": 1}
    rest = {"checkpoint_every": 19, "held_out_tasks": 0, "normalization": "layer" if normalized else "none"}
    return tr.bench("pmnist", "standard", data_dir=data_dir, **sizes, **tuning, **rest, **settings)


TESTBEDS = {"random_labels": random_labels.study, "warm_start": warm_start.study, "permuted": permuted}


def tables(name: str, studies: list[tr.Results]) -> tuple[dict[str, str], tr.Table]:
    """The testbed's column of the leaderboard, and its table of details. The studies' runs have the same data."""
    labels = tuple(label for each in studies for label in each.settings.remedies)
    online = {key: np.concatenate([each.arrays.online[key] for each in studies]) for key in studies[0].arrays.online}
    settings = studies[0].settings.model_copy(update={"remedies": labels})
    tuning = studies[0].tuning | studies[1].tuning
    in_percent = {key: values * (100 if key.endswith("accuracy") else 1) for key, values in online.items()}
    found = TypeAdapter(dict[str, tr.Performance]).validate_python(performance_of(settings, in_percent))
    column, rows = {}, []
    for label in labels:
        score, [best] = found[label].score(settings.tune_by), [each for each in tuning[label] if each.chosen]
        varied = [key for key, value in best.settings.items() if any(of.settings[key] != value for of in tuning[label])]
        column[label] = f"{score.mean:.1f} ± {score.high - score.mean:.1f}{' †' * bool(best.edges)}"
        compared = (f"{each:+.1f}" for each in (score.difference, score.from_best, score.gap))
        rows.append([label, f"{score:.1f}", *compared, as_text(best.settings, varied), ", ".join(best.edges)])
    header = ["remedy", "%", "less none's", "less the best other's", "less a fresh network's", "chosen", "at the edge"]
    return column, tr.Table(f"{name}: {settings.tune_by} in {settings.runs} runs", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data_dir")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--only", nargs="+", choices=TESTBEDS, default=TESTBEDS)
    given, columns = parser.parse_args(), {}
    for name in given.only:
        parts = [(False, PLAIN, given.folder / name), (True, NORMALIZED, given.folder / f"{name}_normalized")]
        studies = [
            TESTBEDS[name](given.data_dir, normalized, remedies=remedies, out=out, workers=given.workers)
            for normalized, remedies, out in parts
        ]
        columns[name], details = tables(name, studies)
        print(details.markdown(), end="\n\n", flush=True)
    rows = [[label, *(each[label] for each in columns.values())] for label in PLAIN | NORMALIZED]
    note = "± is the half-width of a 95% interval over runs. † marks a choice at the edge of what was tried."
    print(tr.Table("Accuracy in percent", ["remedy", *columns], rows, (note,)).markdown())
