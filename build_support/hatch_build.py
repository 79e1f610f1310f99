"""Put the four top-level folders inside the `trainability` package of the wheel."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SUBPACKAGES = ("theory", "constructions", "numerics", "paper_checks")


class Subpackages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install must read them from the checkout, and not from a copy.
        if version != "editable":
            build_data["force_include"] |= {name: f"trainability/{name}" for name in SUBPACKAGES}
