"""Every setting that changes a study's numbers, under one flat set of names. The defaults are the paper's for SCR."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, PositiveInt, create_model

from trainability.numerics.arguments import one_of
from trainability.numerics.measuring.settings import MeasuringSettings
from trainability.numerics.settings import FrozenSettings
from trainability.numerics.testbeds.table import TESTBEDS
from trainability.numerics.testbeds.tasks import TaskSettings
from trainability.numerics.training.remedies.remedy import Remedy
from trainability.numerics.training.remedies.table import REMEDIES
from trainability.numerics.training.settings import TrainingSettings

Group = TypeVar("Group", bound=FrozenSettings)
RemedyLabel = Annotated[str, Field(pattern=r"^\w")]
"""Any text, so that a folder opens without its remedies' code. No spreadsheet takes it for a formula."""

_GROUPS: list[type[FrozenSettings]] = [testbed.settings for testbed in TESTBEDS.values()]
_FIELDS: Any = {name: (field.annotation, field) for group in _GROUPS for name, field in group.model_fields.items()}
_FIELDS |= {
    option: (remedy.model_fields[name].annotation, remedy.model_fields[name])
    for remedy in REMEDIES.values()
    for option, name in remedy.options().items()
}
_OfTestbedsAndRemedies: Any = create_model("_OfTestbedsAndRemedies", __base__=TaskSettings, **_FIELDS)


class Settings(MeasuringSettings, TrainingSettings, _OfTestbedsAndRemedies):
    """The settings of the tasks, the training, the remedies and the measuring, and how much of each to do."""

    testbed: str = Field("scr", description="The testbed.")
    runs: PositiveInt = Field(20, description="Independent runs for each remedy.")
    held_out_tasks: PositiveInt = Field(30, description="Held-out tasks for each run.")
    remedies: tuple[RemedyLabel, ...] = Field(
        ("none",), min_length=1, description=f"Remedies to train under: {', '.join(REMEDIES)}."
    )

    @property
    def title(self) -> str:
        return TESTBEDS[self.testbed].title if self.testbed in TESTBEDS else self.testbed

    def only(self, group: type[Group]) -> Group:
        return group(**{name: getattr(self, name) for name in group.model_fields})

    def remedy(self, label: str) -> Remedy:
        kind = REMEDIES[one_of("remedy", label, REMEDIES)]
        return kind(**{name: getattr(self, option) for option, name in kind.options().items()})
