"""What our stored formats share: files that appear whole, a version, checksums, and folders that hold nothing else."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from pydantic import TypeAdapter, ValidationError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block ends without an error."""
    scratch = path.with_name(f".{path.name}.{uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def require_empty(folder: Path, *, but_for: Callable[[Path], bool] = lambda entry: False) -> None:
    """A folder that does not exist yet is empty. Hidden files, such as a lock or a half-written file, do not count."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: name a new or empty folder")
    for entry in sorted(folder.glob("[!.]*")):
        if not but_for(entry):
            raise ValueError(f"{folder} already holds something else ({entry.name}): name a new or empty folder")


def empty_folder(folder: str | os.PathLike[str]) -> Path:
    """The folder, which is made if it is new and refused if it holds anything."""
    require_empty(path := Path(folder).expanduser())
    path.mkdir(parents=True, exist_ok=True)
    return path


Document = dict[str, Any]
Record = TypeVar("Record")


@dataclass(frozen=True)
class JsonFormat:
    """A kind of JSON file, each of which carries the version of its format."""

    version: int
    indent: int = 2

    def encode(self, document: Document) -> bytes:
        return (json.dumps({"format_version": self.version} | document, indent=self.indent) + "\n").encode()

    def write(self, path: Path, document: Document) -> None:
        write_file(path, self.encode(document))

    def read(self, path: Path) -> Document:
        """A file of this version or an earlier one."""
        try:
            document = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        version = document.get("format_version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > self.version:
            raise ValueError(f"{path} has format version {version}, newer than {self.version}: upgrade trainability")
        if version not in range(1, self.version + 1):
            raise ValueError(f"{path} was not written by trainability: its format_version is missing or unknown")
        return document


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def with_checksums(document: Document, files: Mapping[str, str]) -> Document:
    """The document with the checksums of the files beside it, and of its own values."""
    return document | {"checksums": {**files, "document": _own_checksum(document)}}


def verified_checksums(document: Document, path: Path) -> dict[str, str]:
    """The checksums of the files beside `path`, once the document's own has held. Release 0.1 wrote none."""
    checksums = parse(dict[str, str], document.get("checksums", {}), path)
    if checksums and checksums.pop("document", None) != _own_checksum(document):
        raise ValueError(f"{path} is damaged or was edited: its values do not match their checksum")
    return checksums


def verify_files(document: Document, path: Path, *names: str) -> None:
    checksums = verified_checksums(document, path)
    for name in names if checksums else ():
        if checksums.get(name) != file_checksum(path.with_name(name)):
            raise ValueError(f"{path.with_name(name)} is damaged: it does not match its checksum")


def _own_checksum(document: Document) -> str:
    values = {key: value for key, value in document.items() if key not in ("checksums", "format_version")}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def parse(kind: type[Record], document: Any, path: Path) -> Record:
    """What was read from `path`, as a pydantic model, a dataclass or a container of them."""
    try:
        return TypeAdapter(kind).validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{path} is damaged at {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
