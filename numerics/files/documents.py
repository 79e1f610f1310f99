"""The JSON files that we store, each of which carries the version of its format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from trainability.numerics.files.atomic import write_file

Document = dict[str, Any]
Record = TypeVar("Record")


@dataclass(frozen=True)
class JsonFormat:
    version: int
    indent: int = 2

    def encode(self, document: Document) -> bytes:
        return (json.dumps({"format_version": self.version} | document, indent=self.indent) + "\n").encode()

    def write(self, path: Path, document: Document) -> None:
        write_file(path, self.encode(document))

    def read(self, path: Path) -> Document:
        """Refuses a file of any other version."""
        try:
            document = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > self.version:
            raise ValueError(f"{path} has format version {version}, newer than {self.version}: upgrade trainability")
        if version != self.version:
            raise ValueError(f"{path} was not written by trainability: its format_version is missing or unknown")
        return document


def parse(kind: type[Record], document: Any, path: Path) -> Record:
    """What was read from `path`, as a pydantic model, a dataclass or a container of them."""
    try:
        return TypeAdapter(kind).validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{path} is damaged at {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
