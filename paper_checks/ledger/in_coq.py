"""Writing the claims' proofs as Coq files, and what coqc makes of them."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from joblib import cpu_count

from trainability.numerics.arguments import Progress
from trainability.numerics.files.storage import write_file
from trainability.theory.coq.export import SIGNATURE, CoqFile

from .results import ClaimResult, Claims, CoqVerdict, coq_file

SECONDS = 600
"""The most that coqc may take over one file."""
AXIOMS = {
    "ClassicalDedekindReals.sig_forall_dec",
    "ClassicalDedekindReals.sig_not_dec",
    "classic",
    "functional_extensionality_dep",
}
"""Those on which the standard library builds the real numbers, as `Print Assumptions` names them in our files."""


def destinations(folder: str | os.PathLike[str], ids: Iterable[str]) -> list[Path]:
    """A file for each claim, with a name that Coq takes. Each must be new, or one that we wrote."""
    paths: list[Path] = []
    for each in ids:
        path = Path(folder, re.sub("[^a-z0-9]", "_", each.lower()).lstrip("_0123456789") or "claim").expanduser()
        while (path := path.with_suffix(".v")) in paths:
            path = path.with_stem(path.stem + "_again")
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes().startswith(SIGNATURE.encode())):
            raise ValueError(f"trainability did not write {path}, so it is left as it is: move it away first")
        paths.append(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return paths


def after_coq(claims: dict[Path, ClaimResult], progress: Progress) -> Claims:
    """Give Coq the last word on each claim that our checker has proved."""
    files = {path: coq_file(claim) for path, claim in claims.items() if claim.holds and claim.theorems}
    for path, verdict in ask_coq(files, progress).items():
        evidence = (*claims[path].evidence, verdict)
        claims[path] = replace(claims[path], holds=verdict.holds, evidence=evidence, in_coq=verdict)
    return Claims(claims.values())


def ask_coq(files: Mapping[Path, CoqFile], progress: Progress) -> dict[Path, CoqVerdict]:
    """Write the files, and run coqc on them side by side."""
    for path, file in files.items():
        write_file(path, file.text.encode())
    if not (coqc := shutil.which("coqc")):
        raise ValueError(
            "the Coq files are written, but there is no coqc on the PATH to check them. Install Coq by `apt install "
            "coq` or `conda install -c conda-forge coq`"
        )

    def ask(path: Path) -> CoqVerdict:
        command = (sys.executable, "-I", Path(__file__).with_name("coq_process.py"), coqc, path, str(SECONDS))
        done = subprocess.run(command, stdin=lifeline, capture_output=True, encoding="utf-8", errors="replace")
        return _verdict(path, files[path], done)

    lengths = {path: len(file.text) for path, file in files.items()}
    progress("Coq", 0, 1)
    lifeline, held = os.pipe()
    pool = ThreadPoolExecutor(cpu_count())
    try:
        # The longest go first, so that no core is left alone with one at the end.
        running = {path: pool.submit(ask, path) for path in sorted(files, key=lengths.__getitem__, reverse=True)}
        for _ in as_completed(running.values()):
            progress("Coq", sum(lengths[path] for path in files if running[path].done()), sum(lengths.values()))
        return {path: each.result() for path, each in running.items()}
    finally:
        os.close(held)
        pool.shutdown(cancel_futures=True)
        os.close(lifeline)


def _verdict(path: Path, file: CoqFile, done: subprocess.CompletedProcess[str]) -> CoqVerdict:
    # Each answer of `Print Assumptions` has a heading, and then an axiom on each line that is not indented.
    printed, answers = re.subn("^(Axioms:|Closed under the global context)", "", done.stdout, flags=re.MULTILINE)
    strangers = set(re.findall(r"^\S+", printed, re.MULTILINE)) - AXIOMS
    holds: bool | None
    if done.returncode:
        # coqc may also be broken, or be stopped, and that says nothing of the proof.
        holds = False if re.search(r'^File ".*\nError', done.stderr, re.MULTILINE) else None
        # An error says where it is and, after a long list of what is in scope, what it is.
        error = re.sub("(?<=^.{100}).{4,}(?=.{200}$)", " … ", " ".join(done.stderr.split()))
        said = f"did not accept {path.name}. {error}"
    elif strangers or answers != file.text.count("\nPrint Assumptions "):
        holds, said = False, f"does not show {path.name} to rest on the reals alone: {sorted(strangers)}."
    else:
        assumed = "; ".join(f"“{each}”" for each in file.hypotheses) or "none"
        holds, said = True, f"accepts {path.name}, from the axioms of its real numbers. Hypotheses: {assumed}."
        said = " ".join([said, *file.narrower])
    return CoqVerdict(f"Coq {said}", holds, str(path), file.hypotheses, file.narrower)
