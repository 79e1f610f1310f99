"""Reading the tensors of a torch file, and passing over the inert objects that are often saved beside them.

Only torch's weights-only reader ever reads a file. Its list of allowed types is shared by the whole process, so we
do not add to it. Instead it is given a copy of the file in which each inert object has become a plain tuple. That is
not done for the format from before torch 1.6, which torch 2.16 refuses to read as weights at all.
"""

import pickle
import pickletools
import re
import tempfile
import zipfile
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import torch
from torch.torch_version import TorchVersion

SAFE_TORCH = "2.10"
"""Before it, a crafted file could run code even when read as weights only (CVE-2025-32434, CVE-2026-24747)."""
SKIPPED = "an object that was not loaded"
"""Stands in the tuple where the object's type was."""

_INERT = re.compile(
    r"numpy\._?core\.multiarray (scalar|_reconstruct)|numpy (dtype|ndarray|bool_?|(u?int|float)\d+)"
    r"|argparse Namespace|types SimpleNamespace|pathlib(\._local)? \w*Path"
    r"|datetime (date|time|datetime|timedelta|timezone)|decimal Decimal|fractions Fraction|uuid UUID"
    r"|collections (defaultdict|deque)|typing Any|torch\.torch_version TorchVersion"
    r"|(__builtin__|builtins) (bool|int|long|float|str|unicode|bytes|list|tuple|dict|frozenset|x?range|slice)"
    r"|\w*lightning\w*\.[\w.]+ AttributeDict|easydict EasyDict"
    r"|omegaconf\.\w+ \w+(Config|Node)|omegaconf\.base \w*Metadata"
)
# For each operation that builds or fills an object, those that gather the same operands into a tuple.
_AS_TUPLE = {
    **dict.fromkeys(("REDUCE", "NEWOBJ", "BUILD", "APPEND"), pickle.TUPLE2),
    "SETITEM": pickle.TUPLE3,
    **dict.fromkeys(("APPENDS", "SETITEMS"), pickle.TUPLE + pickle.TUPLE2),
}
_PUSH_SKIPPED = pickle.BINUNICODE + len(SKIPPED).to_bytes(4, "little") + SKIPPED.encode()


def read_pickled(path: Path) -> Any:
    if TorchVersion(torch.__version__) < SAFE_TORCH:
        raise ValueError(
            f"{path} is not opened, because a crafted file can make torch {torch.__version__} run code "
            f"(CVE-2026-24747): use torch {SAFE_TORCH} or later, or a .safetensors file"
        )
    try:
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            if "GLOBAL" not in str(error) or not zipfile.is_zipfile(path):
                raise
        with tempfile.TemporaryFile() as plain:
            _rewrite_archive(path, plain)
            plain.seek(0)
            return torch.load(plain, map_location="cpu", weights_only=True)
    except Exception as error:
        if name := re.search(r"GLOBAL (\S+)|TorchScript", str(error)):
            raise ValueError(
                f"{path} holds Python objects, which are never loaded ({name[1] or name[0]}): "
                "save model.state_dict() without them"
            ) from error
        if f"Unsupported operand {ord(pickle.FRAME)}" in str(error):
            raise ValueError(f"{path} has pickle_protocol=4 or more: save it with torch's default") from error
        raise ValueError(f"{path} is damaged, or is not a file that torch 1.6 or later saves by default") from error


def _rewrite_archive(path: Path, target: IO[bytes]) -> None:
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            copy.writestr(name, _without_inert_objects(BytesIO(content)) if name.endswith("/data.pkl") else content)


def _without_inert_objects(source: IO[bytes]) -> bytes:
    """The pickle, which is parsed and not run. `stack` says which entries of the reader's stack are skipped."""
    stack: list[bool] = []
    marks: list[int] = []
    memo: dict[Any, bool] = {}
    result = bytearray()
    for operation, argument, position in pickletools.genops(source):
        end, name, operands = source.tell(), operation.name, operation.stack_before
        code = source.read(end - source.seek(position or 0))
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        elif name == "GLOBAL":
            stack.append(bool(_INERT.fullmatch(str(argument))))
            code = _PUSH_SKIPPED if stack[-1] else code
        else:
            marked = pickletools.markobject in operands
            start = marks.pop() - operands.index(pickletools.markobject) if marked else len(stack) - len(operands)
            skipped = name in _AS_TUPLE and stack[start]
            stack[start:] = [skipped] * len(operation.stack_after)
            code = _AS_TUPLE[name] if skipped else code
        result += code
    return bytes(result)
