"""Every setting that changes a study's numbers, under one flat set of names. The defaults are the paper's for SCR."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import Field, NonNegativeInt, PositiveInt, create_model

from trainability.numerics.measuring.settings import MeasuringSettings
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.settings import FrozenSettings
from trainability.numerics.testbeds.table import TESTBEDS
from trainability.numerics.testbeds.tasks import TaskSettings
from trainability.numerics.training.continual import TrainingSettings

from .remedy_choices import RemedyChoice, built_in_choices, remedy_choices

Group = TypeVar("Group", bound=FrozenSettings)
RemedyLabel = Annotated[str, Field(pattern=r"^\w")]
"""Any text, so that a folder opens without its remedies' code. No spreadsheet takes it for a formula."""
OWN = "own"
"""The testbed of a study on the user's own model and tasks."""


class OwnSettings(FrozenSettings):
    """The testbeds learn one example at a time, and see it once."""

    train_batch_size: PositiveInt = Field(1, description="Mini-batch of the training and of the outcome.")
    epochs: PositiveInt = Field(1, description="Passes over each task, in the training and for the outcome.")


_GROUPS: list[type[FrozenSettings]] = [testbed.settings for testbed in TESTBEDS.values()]
_FIELDS: Any = {name: (field.annotation, field) for group in _GROUPS for name, field in group.model_fields.items()}
_FIELDS |= {
    option: (remedy.model_fields[name].annotation, remedy.model_fields[name])
    for remedy in REMEDIES.values()
    for option, name in remedy.options().items()
}
# None is for the user's own tasks, and means all that each has.
_EXAMPLES = TaskSettings.model_fields["train_examples"]
_FIELDS["train_examples"] = PositiveInt | None, Field(_EXAMPLES.default, description=_EXAMPLES.description)
_OfTestbedsAndRemedies: Any = create_model("_OfTestbedsAndRemedies", __base__=TaskSettings, **_FIELDS)


class Settings(OwnSettings, MeasuringSettings, TrainingSettings, _OfTestbedsAndRemedies):
    """The settings of the tasks, the training, the remedies and the measuring, and how much of each to do."""

    testbed: str = Field("scr", description="The testbed.")
    runs: PositiveInt = Field(20, description="Independent runs for each remedy.")
    held_out_tasks: NonNegativeInt = Field(
        30,
        description="Held-out tasks for each run. With 0, no checkpoint is measured, and only remedies are compared.",
    )
    remedies: tuple[RemedyLabel, ...] = Field(
        ("none",),
        min_length=1,
        description=f"Remedies to train under: {', '.join(REMEDIES)}, or your own FILE.py:CLASS. "
        "Each may have its settings, as in redo(threshold=0.025).",
    )
    tune: NonNegativeInt = Field(0, description="Settings that each remedy tries, on other seeds, before its runs.")
    tuning_runs: PositiveInt = Field(2, description="Runs behind each setting that is tried.")
    tuning_tasks: NonNegativeInt = Field(0, description="Training tasks in each of those runs, if not train_tasks.")

    @property
    def title(self) -> str:
        return TESTBEDS[self.testbed].title if self.testbed in TESTBEDS else self.testbed

    @property
    def trial_tasks(self) -> int:
        return self.tuning_tasks or self.train_tasks

    def only(self, group: type[Group]) -> Group:
        return group(**{name: getattr(self, name) for name in group.model_fields})

    def candidates(self, choices: Mapping[str, RemedyChoice] | None = None) -> dict[str, list[Remedy]]:
        """The settings that each remedy may train with. By default the remedies are what their labels say."""
        choices, options = built_in_choices(self.remedies) if choices is None else choices, self.changed()
        return {label: choice.candidates(options, self.tune) for label, choice in choices.items()}

    def remedy(self, label: str) -> Remedy:
        """One of ours, untuned."""
        [choice] = remedy_choices([label]).values()
        return choice.candidates(self.changed(), 0)[0]

    def changed(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)
