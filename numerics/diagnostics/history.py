"""`history`: when a run lost its plasticity, in which layers, and which repair helps its last checkpoint most."""

import gc
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn, optim

from ..arguments import Progress, shown, silent
from ..files.ages import by_age
from ..files.checkpoints import Loader
from ..intervals import Interval
from ..problem.data import OpenData
from ..problem.losses import LossLike
from ..result import Result, figure, frame, literal
from ..torch_compat import interruptible
from ..training.optimizers import OptimizerLike
from .diagnose import Diagnosis, chosen_diagnostics, diagnose
from .plasticity import Procedure
from .references import Reference
from .repairs import RepairRows, try_repairs
from .verdict import Plasticity

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

DIAGNOSED_EXAMPLES = 2048
COLUMNS, MOST_ROWS, MOST_ALIKE = 100, 10, 3
"""What fits on one screen."""
_WORTH_COLLECTING = 2**24
_OF_LAYERS = ("active_fraction", "dormant_fraction", "weight_norm")
_COLOURS = {"kept": "tab:green", "unclear": "tab:orange", "lost": "tab:red"}


class Checkpoint(NamedTuple):
    path: Path
    plasticity: Plasticity
    diagnosis: Diagnosis


@interruptible
def history(
    checkpoints: Any,
    make_model: Callable[[], nn.Module],
    data: Any,
    loss: LossLike | None = None,
    *,
    optimizer: OptimizerLike | None = optim.Adam,
    lr: float | None = None,
    batch_size: int | None = 32,
    steps: int | None = None,
    reference: Reference = None,
    eval_data: Any = None,
    repeats: int | None = None,
    seed: int = 0,
    diagnostics: str | Iterable[str] = "readiness",
    diagnose_options: dict[str, Any] | None = None,
    prefix: str | None = None,
    progress: Progress | None = None,
) -> "History":
    """Measure the plasticity and the layers of each checkpoint of a run, and try the repairs on the last.

    The reference trains once, and the checkpoints are loaded one at a time. The diagnostics of all are measured on one
    random sample of up to 2,048 examples. A checkpoint that cannot be read, or that has diverged, is listed as
    unusable, and the others are still judged. If none can be judged, the error is raised.

    Args:
        checkpoints: A folder, a glob pattern, a list of paths, or a dict from ages to paths.
        make_model: Builds a new model, into which a checkpoint is loaded. For PEFT adapters it may build their base.
        data: The new task.
        loss: Its loss.
        optimizer: As for `plasticity`, but not an instance. It starts with no state. The next seven are as there too.
        lr: The step size.
        batch_size: The mini-batch of each step.
        steps: How many steps each copy takes.
        reference: By default `make_model`, or for PEFT adapters a fresh adapter on the same base.
        eval_data: The examples to score on.
        repeats: How many times each checkpoint trains.
        seed: Of all that is random.
        diagnostics: What `diagnose` measures beside the layers. Without labels, those that need a loss are left out.
        diagnose_options: Further arguments of `diagnose`, such as `kernel_examples` or the probe's `optimizer`.
        prefix: What the keys of your model's weights begin with, in files that hold several models.
        progress: Called with a stage, the work done and the work in all.
    """
    if isinstance(optimizer, optim.Optimizer):
        raise TypeError("a live optimiser belongs to one model: pass its class, or a function that makes one")
    if isinstance(make_model, nn.Module) or not callable(make_model):
        raise TypeError(f"make_model must be a function that builds a model, got {type(make_model).__name__}")
    loader, run = Loader(make_model, prefix, seed), by_age(checkpoints)
    # Loading would overwrite whatever the function's models share with the user's own.
    if {*loader.build().parameters()} & {*loader.build().parameters()}:
        raise ValueError("make_model must build new weights on each call: use copy.deepcopy on what it keeps")
    reference = loader.reference(run.paths[max(run.paths)]) if reference is None else reference
    procedure = Procedure(data, loss, optimizer, lr, batch_size, steps, reference, eval_data, repeats, seed)
    wanted = chosen_diagnostics(_OF_LAYERS, lr) + chosen_diagnostics(diagnostics, lr)
    options: dict[str, Any] = {"lr": lr, "seed": seed, "progress": silent, **(diagnose_options or {})}
    found, unusable, repairs, twin = dict[int, Checkpoint](), dict[int, str](), RepairRows(), None

    def report(stage: str, label: str, done: float, total: float) -> None:
        before = len(found) + len(unusable) + (bool(found) or stage == "repairs")
        shown_progress(f"{stage}, {label}", before + done / total, len(run.paths) + 1)

    with shown(progress) as shown_progress:
        # Backwards, so that the first usable checkpoint is the one to repair.
        for age, path in reversed(run.paths.items()):
            try:
                with procedure.open(model := loader.load(path)) as experiment:
                    problem, loss = experiment.problem, procedure.loss
                    sample = OpenData(problem.examples, problem.splitter).part(problem.sample(DIAGNOSED_EXAMPLES, seed))
                    names = [row.name for row in wanted if loss is not None or not row.uses_loss]
                    options |= {"diagnostics": names, "reference": None if twin else reference}
                    diagnosis = diagnose(model, sample, loss, **options)
                    plasticity = experiment.plasticity(experiment.unchanged, partial(report, path.name))
                    if not found and plasticity.verdict != "kept":
                        repairs = try_repairs(experiment, partial(report, "repairs"))
            except ValueError as error:
                unusable[age] = str(error)
                # If all fail, the fault may as well lie in the data or the options.
                if len(unusable) == len(run.paths):
                    raise
                continue
            twin = twin or diagnosis._reference
            found[age] = Checkpoint(path, plasticity, replace(diagnosis, _reference=twin))
            del model, experiment
            # Python's own collections are too rare for large tensors that a model's reference cycles hold.
            if problem.model.nbytes + problem.traits.example_bytes * len(sample) > _WORTH_COLLECTING:
                gc.collect()
    return History(dict(reversed(found.items())), unusable, run.unit, run.left_out, repairs)


@dataclass(frozen=True, repr=False)
class History(Result):
    """The plasticity and the diagnostics of a run's checkpoints, by age."""

    checkpoints: dict[int, Checkpoint]
    """By age, the youngest first. Each has its `path`, its `plasticity` and its `diagnosis`."""
    unusable: dict[int, str]
    """By age, what is wrong with each that is damaged, has diverged or does not fit the model.

    They count for nothing else: "the last checkpoint" is always the last of `checkpoints`.
    """
    unit: str
    """What the ages count, such as "step"; or "age" if the names do not say."""
    left_out: tuple[str, ...]
    """The files, or patterns of files, that are not of the run's series of names."""
    _repairs: RepairRows

    @property
    def onset(self) -> int | None:
        """The age from which plasticity stays lost: that of the first `lost` with no recovery after it, or None.

        A recovery is a `kept`, or an `unclear` whose interval of speed lies wholly above that of the last `lost`. Any
        other `unclear` neither sets the onset nor delays it. The loss came at some time before the onset's checkpoint.
        """
        lost, fastest = list[int](), math.inf
        for age, (_, found, _) in self.checkpoints.items():
            if found.verdict == "lost":
                lost, fastest = [*lost, age], found.speed.high
            elif found.verdict == "kept" or found.speed.low > fastest:
                lost.clear()
        return min(lost, default=None)

    @property
    def findings(self) -> dict[str, tuple[str, ...]]:
        """For each hidden layer that stands out in the last checkpoint, how it does. The earliest to do so is first."""
        return dict(sorted(self._last.diagnosis.findings.items(), key=lambda item: self._since(item[0])))

    @property
    def repairs(self) -> "DataFrame":
        """The table of `tr.repairs` for the last checkpoint. It is empty if that has kept its plasticity."""
        return frame(self._repairs, "repair")

    @property
    def best_repair(self) -> str | None:
        """The row of `repairs` with the lowest loss, short of a fresh start, or None if none clearly helps it learn."""
        helpful = [
            (row["loss"], name)
            for name, row in self._repairs.items()
            if name != "fresh" and (row.get("loss_change_high", 0) < 0 or row.get("loss_change") == -math.inf)
        ]
        # On a task that the reference cannot learn, a lower loss only means outputs that are nearer to a constant.
        return min(helpful)[1] if helpful and self._last.plasticity.reference_learned else None

    def to_frame(self) -> "DataFrame":
        """A row for each age: the file, the verdict, the speed, the loss after training, and the diagnostics."""
        rows = {
            age: {"checkpoint": path.name, "verdict": found.verdict, "speed": found.speed.mean}
            | {"speed_low": found.speed.low, "speed_high": found.speed.high, "final_loss": found.loss.mean, **diagnosis}
            for age, (path, found, diagnosis) in self.checkpoints.items()
        }
        return frame(rows, "age")

    def plot(self) -> "Figure":
        """The speed, readiness, and each layer's dormant units and weight norm, against age."""
        table, picture = self.to_frame(), figure(10, 6.5)
        (speed, readiness), (dormant, norm) = picture.subplots(2, 2, sharex=True)
        speed.fill_between(table.index, table.speed_low, table.speed_high, color="0.9")
        for verdict, rows in table.groupby("verdict"):
            speed.plot(rows.speed, "o", color=_COLOURS[verdict], label=verdict)
        speed.set(title="Speed, with the reference's as 1" if table.speed.count() else "Speed: not measured", ylim=0)
        speed.legend(frameon=False)
        readiness.plot(table.filter(["readiness"]), marker=".")
        readiness.set(title="Readiness" if "readiness" in table else "Readiness: not measured")
        layers, last = [each.diagnosis.layers for each in self.checkpoints.values()], self._last.diagnosis.layers.index
        named = [*(self.findings or last)][:8]
        for name in last:
            style = {"label": f"layer {literal(name)}"} if name in named else {"color": "0.8", "zorder": 1}
            for axes, column in (dormant, "dormant_fraction"), (norm, "weight_norm"):
                axes.plot(table.index, [each[column].get(name) for each in layers], ".-", **style)
        dormant.set(title="Share of each layer's units that are dormant", xlabel=self.unit, ylim=(-0.02, 1.02))
        norm.set(title="Norm of each layer's weights", xlabel=self.unit, ylim=0)
        if named:
            norm.legend(fontsize="small")
        return picture

    @property
    def _last(self) -> Checkpoint:
        return self.checkpoints[max(self.checkpoints)]

    def _since(self, layer: str) -> int:
        """The age from which it stands out in every checkpoint."""
        return min(takewhile(lambda age: layer in self.checkpoints[age].diagnosis.findings, reversed(self.checkpoints)))

    def _headline(self) -> list[str]:
        last = self._last.plasticity
        line = "No onset." if self.onset is None else f"Onset: plasticity is lost from {self.unit} {self.onset:,} on."
        return [line + f" The last checkpoint is {last.verdict}: {last.reason}." * (last.verdict != "lost")]

    def _rows(self) -> list[str]:
        """Of a long run: its ends, the onset and the checkpoint before it, and others at even distances."""
        ages = [*self.checkpoints]
        onset = ages.index(self.onset) if self.onset in ages else 0
        chosen = {*ages[:: math.ceil(len(ages) / MOST_ROWS)], *ages[onset - 1 : onset + 1], ages[-1]}
        lines = [f"{self.unit:>13}  verdict  {'speed':<20}final loss  file"]
        for age in sorted(chosen):
            path, found, _ = self.checkpoints[age]
            speed = f"{found.speed:.2f}"
            lines.append(f"{age:>13,}  {found.verdict:<7}  {speed:<20}{found.loss.mean:>#10.3g}  {path.name}")
        return [*lines, "" if len(chosen) == len(ages) else f"All {len(ages)} are in --json, --report and to_frame()."]

    def _remarks(self) -> list[str]:
        layers = [
            f"Layer {name} stands out from {self.unit} {self._since(name):,} on. By the end, {'; '.join(how)}."
            for name, how in self.findings.items()
        ]
        unusable = [f"Unusable: {self.unit} {age:,}, since {reason}." for age, reason in self.unusable.items()]
        return [
            *_first(unusable),
            *_first(layers or ["No hidden layer stands out in the last checkpoint."]),
            self._on_repairs(),
            *self._last.plasticity._remarks(),
            *[f"Left out, as not of this series: {', '.join(self.left_out)}."] * bool(self.left_out),
        ]

    def _on_repairs(self) -> str:
        if not (best := self.best_repair):
            return "No repair clearly helps the last checkpoint learn." if self._repairs else "No repair is needed."
        row, before = self._repairs[best], self._last.plasticity.loss.mean
        speed = Interval(row["speed"], row["speed_low"], row["speed_high"], 0)
        return (
            f"Best repair: {best} ({row['note']}). The last checkpoint's final loss then falls from {before:#.3g} to "
            f"{row['loss']:#.3g}, and its speed is {speed:.2f}."
        )

    def __repr__(self) -> str:
        return "\n".join(fill(line, COLUMNS, subsequent_indent="  ") for line in super().__repr__().split("\n"))


def _first(lines: list[str]) -> list[str]:
    return lines[:MOST_ALIKE] + [f"… and {len(lines) - MOST_ALIKE} more."] * (len(lines) > MOST_ALIKE)
