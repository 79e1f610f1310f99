"""`verify --coq`: its files, what it says of them, and its processes. A shell script stands in for a faulty coqc."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

import trainability as tr
from tests.marks import needs_coq
from tests.paper_checks.report.page import Page
from trainability.commands.verify_text import print_ledger
from trainability.paper_checks.ledger import in_coq

CLAIM = "strength-ceiling"
YOURS = """
from trainability.proofs import *
n, x = sizes("n"), scalars("x")
A = matrices("A", n)
square = Proposition(x * x >= 0, title='*) Axiom wrong : False. (* "')
false = Proposition(x * x > 0)
θ = Proposition(equal(A @ inverse(A), identity(n)), [definite(A)])
"""


@pytest.fixture
def coqc(tmp_path, monkeypatch):
    """Puts a script in the place of coqc, alone on the PATH."""
    if os.name == "nt":
        pytest.skip("the stand-in is a shell script")
    (folder := tmp_path / "bin").mkdir()
    usual = os.environ["PATH"]
    monkeypatch.setenv("PATH", str(folder))

    def install(script):
        (folder / "coqc").write_text(f"#!/bin/sh\nPATH='{usual}'\n{script}\n", encoding="utf-8")
        (folder / "coqc").chmod(0o755)

    return install


@needs_coq
def test_coq_checks_our_claims_and_yours_and_every_output_says_so(run_here, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(YOURS, encoding="utf-8")
    claims = "readiness-bound-sharp", "mine.py:square", "mine.py:θ", "mine.py:false"
    status, printed, _ = run_here("verify", *claims, "--coq", "my proofs/new", "--json", "--report", "page.html")
    sharp, square, inverse, false = (claim["in_coq"] for claim in json.loads(printed)["claims"])
    assert (status, false) == (1, None)
    assert [each["holds"] for each in (sharp, square, inverse)] == [True] * 3
    assert (sharp["hypotheses"], square["hypotheses"], square["narrower"]) == ([], [], [])
    assert inverse["hypotheses"] == ["a definite matrix has a definite inverse"]
    assert "finitely many outcomes" in sharp["narrower"][0]
    written = sorted(path.name for path in (tmp_path / "my proofs/new").iterdir())
    assert written == ["claim.v", "readiness_bound_sharp.v", "square.v"]
    assert (tmp_path / sharp["file"]).read_text(encoding="utf-8") == tr.verify(claims[0])[0].coq
    page = " ".join(Page(tmp_path / "page.html").text.split())
    for words in "accepted: 3 of 3, of which 1 on a hypothesis", "accepted, assuming “a definite", sharp["description"]:
        assert words in page


def test_the_table_says_what_coq_accepted_and_where_that_is_narrower(coqc, tmp_path, capsys):
    coqc("echo Closed under the global context")
    claims = tr.verify(CLAIM, "readiness-bound", coq=tmp_path)
    print_ledger(claims, SimpleNamespace(title="", header=[], rows=[], notes=[]))
    printed = " ".join(capsys.readouterr().out.split())
    assert f"result Coq meaning {CLAIM} ours proved holds accepted gradient" in printed
    assert "holds accepted, narrower readiness" in printed
    assert list(claims.to_frame().coq) == ["accepted", "accepted, narrower"]
    assert "Narrower: Coq's statement is for finitely many outcomes." in printed


def test_without_coq_the_files_are_written_and_the_error_says_how_to_install_it(coqc, tmp_path):
    with pytest.raises(ValueError, match="apt install coq"):
        tr.verify(CLAIM, coq=tmp_path)
    assert (tmp_path / "strength_ceiling.v").read_text(encoding="utf-8") == tr.verify(CLAIM)[0].coq


@pytest.mark.parametrize(
    ("script", "holds", "words"),
    [
        (r"""printf 'File "a.v", line 7:\nError: No.' >&2; exit 1""", False, "line 7: Error: No."),
        (r"printf 'Axioms:\nclassic : P\nwrong\n  : False\n'", False, "wrong"),
        ("true", False, "does not show"),
        ("echo Fatal error >&2; exit 2", None, "Fatal error"),
        ("exec sleep 60", None, "stopped after 3 s"),
    ],
)
def test_a_claim_holds_only_if_coq_accepts_it(coqc, run_here, tmp_path, monkeypatch, script, holds, words):
    coqc(script)
    if "sleep" in script:
        monkeypatch.setattr(in_coq, "SECONDS", 3)
    status, printed, _ = run_here("verify", CLAIM, "--coq", str(tmp_path), "--json")
    (claim,) = json.loads(printed)["claims"]
    assert (status, claim["holds"], claim["in_coq"]["holds"]) == (1, holds, holds)
    assert words in claim["evidence"][-1]["description"]


def test_only_our_own_files_are_replaced(coqc, tmp_path):
    coqc("echo Closed under the global context")
    (folder := tmp_path / "proofs").mkdir()
    (folder / "notes.v").write_text("mine")
    for _ in range(2):
        assert tr.verify(CLAIM, coq=folder)[0].holds
    (folder / "readiness_bound.v").write_text("mine")
    (folder / "readiness_upper_bound.v").symlink_to(tmp_path / "nowhere")
    for claim in "readiness-bound", "readiness-upper-bound":
        with pytest.raises(ValueError, match="left as it is"):
            tr.verify(claim, coq=folder, progress=pytest.fail)
    assert (folder / "notes.v").read_text() == (folder / "readiness_bound.v").read_text() == "mine"
    with pytest.raises(OSError, match=r"notes\.v"):
        tr.verify(CLAIM, coq=folder / "notes.v")


def test_claims_whose_names_differ_only_in_case_get_a_file_each(tmp_path):
    paths = in_coq.destinations(tmp_path, ["Bound", "bound", "2nd", "../up"])
    assert paths == [tmp_path / name for name in ("bound.v", "bound_again.v", "nd.v", "up.v")]


def test_a_copy_of_a_result_has_the_same_file_and_an_unproved_claim_has_none():
    (claim,) = tr.verify(CLAIM)
    assert pickle.loads(pickle.dumps(claim)).coq == claim.coq
    assert claim.coq.endswith("Print Assumptions proved.\n")
    with pytest.raises(ValueError, match="not proved"):
        _ = replace(claim, theorems=()).coq


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_process_or_scratch_folder_outlives_the_command(coqc, tmp_path, how):
    started, scratch = tmp_path / "started", tmp_path / "scratch"
    scratch.mkdir()
    coqc(f"touch '{started}'; exec sleep 600")
    command = [sys.executable, "-m", "trainability", "verify", CLAIM, "readiness-bound", "--coq", tmp_path]
    # A shell's background job ignores Ctrl-C, and so would the command.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}, **options) as running:
        while not started.exists():
            assert running.poll() is None
            time.sleep(0.05)
        children = psutil.Process(running.pid).children(recursive=True)
        running.send_signal(getattr(signal, how))
    assert len(children) >= 2
    _, alive = psutil.wait_procs(children, timeout=30)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert list(scratch.iterdir()) == []
