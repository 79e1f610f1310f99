"""What an audit found."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainability.numerics.files.storage import require_empty
from trainability.numerics.quantities import SCOPE_OF_READINESS
from trainability.numerics.result import Result, frame

from .witness import FORMAT, Witness

if TYPE_CHECKING:
    from pandas import DataFrame

FAILINGS = {
    "labels": "misjudges a change of labels",
    "noise": "misjudges gradient noise",
    "curvature": "misjudges curvature",
    "scale": "changes when the gain does not",
    "start": "misjudges a bad start",
    "recovery": "misjudges a recovery",
    "rank": "misjudges a learner of low rank",
}
_FAILURES_SHOWN = 3


@dataclass(frozen=True, repr=False)
class AuditVerdict:
    """How a metric fared on one kind of pair."""

    kind: str
    cases: int
    """The distinct pairs that descent tells clearly apart, and that the metric scored."""
    witness: Witness | None
    """None if no pair fooled the metric."""
    sources: tuple[str, ...]
    """The kinds of network on which a witness was found."""
    failures: dict[str, int]
    """On how many pairs the metric raised, gave no finite number or changed the model, by message."""

    @property
    def falsified(self) -> bool:
        return self.witness is not None

    @property
    def status(self) -> str:
        """One of "falsified", "survived", and "untested" if the metric scored no pair."""
        return "falsified" if self.falsified else "survived" if self.cases else "untested"

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return {
            "kind": self.kind,
            "status": self.status,
            "falsified": self.falsified,
            "cases": self.cases,
            "summary": str(self),
            "sources": list(self.sources),
            "failures": self.failures,
        }

    def __repr__(self) -> str:
        failed = f"; the metric failed on {sum(self.failures.values()):,} pairs" if self.failures else ""
        if self.falsified:
            return f"falsified, {FAILINGS[self.kind]} (on {', '.join(self.sources)}){failed}"
        return (f"no counterexample in {self.cases:,} cases" if self.cases else "untested") + failed


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """What `audit` found: a verdict for each kind of pair."""

    metric: str
    seed: int
    verdicts: dict[str, AuditVerdict]
    target: str

    @property
    def falsified(self) -> bool:
        """Whether some kind has a witness."""
        return bool(self.witnesses)

    @property
    def survived(self) -> bool:
        """Tested on every kind, with no counterexample. That is evidence, not a proof."""
        return all(verdict.status == "survived" for verdict in self.verdicts.values())

    @property
    def witnesses(self) -> list[Witness]:
        """One for each kind that has any."""
        return [verdict.witness for verdict in self.verdicts.values() if verdict.witness]

    @property
    def failures(self) -> dict[str, int]:
        """The verdicts' failures together, the commonest first."""
        return dict(sum((Counter(verdict.failures) for verdict in self.verdicts.values()), Counter()).most_common())

    def save(self, folder: str | PathLike[str]) -> None:
        """Write to a new or empty `folder`: this summary, and each witness in a folder named after its kind."""
        target = Path(folder).expanduser()
        require_empty(target)
        target.mkdir(parents=True, exist_ok=True)
        for witness in self.witnesses:
            witness.save(target / witness.kind)
        FORMAT.write(target / "audit.json", self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """What `audit.json` holds."""
        return {
            "format_version": FORMAT.version,
            "metric": self.metric,
            "target": self.target,
            "seed": self.seed,
            "falsified": self.falsified,
            "survived": self.survived,
            "verdicts": {kind: verdict.to_dict() for kind, verdict in self.verdicts.items()},
            "witnesses": [witness.to_dict() for witness in self.witnesses],
            "failures": self.failures,
        }

    def to_frame(self) -> "DataFrame":
        """A row for each kind of pair."""
        rows = {
            kind: (each.status, each.cases, sum(each.failures.values()), str(each), str(each.witness or ""))
            for kind, each in self.verdicts.items()
        }
        return frame(rows, "kind", ["status", "cases", "failures", "summary", "witness"])

    def _headline(self) -> list[str]:
        status = (
            "falsified" if self.falsified else "survived, which is no proof" if self.survived else "not fully tested"
        )
        return [f"{self.metric}: {status} (target {self.target}, seed {self.seed})"]

    def _remarks(self) -> list[str]:
        failures = list(self.failures.items())[:_FAILURES_SHOWN]
        scope = [SCOPE_OF_READINESS] if self.target == "gain" else []
        return [*(f"  on {count:,} pairs, {message}" for message, count in failures), *scope]

    def _tables(self) -> list["DataFrame"]:
        return [self.to_frame()[["cases", "summary", "witness"]]]

    def _rows(self) -> list[str]:
        lines = []
        for kind, verdict in self.verdicts.items():
            lines.append(f"  {kind:<10} {verdict}")
            lines += [f"  {'':<10} {verdict.witness}"] if verdict.witness else []
        return lines
