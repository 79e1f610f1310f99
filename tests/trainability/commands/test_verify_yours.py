import json
import sys
from dataclasses import replace

import pytest

import trainability as tr
from trainability.theory.checker.writeup import text

FILE = """
from trainability.proofs import Proposition, prove, scalars
x, y = scalars("x y")
print("chatter")
true = Proposition(x + y > 0, [x > 0, y >= 0], title="<script>50% & up</script>", idea=r"<img src=x> \\input{a}")
answered = prove(x * x >= 0)
false = Proposition(x * x > 0)
vacuous = Proposition(x > 5, [x > 1, x < 0])
relation = x > 0
def built():
    return true
"""


@pytest.fixture
def claims(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (path := tmp_path / "my claims.py").write_text(FILE, encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("name", "grade", "holds", "status"),
    [
        ("true", "proved", True, 0),
        ("answered", "proved", True, 0),
        ("built", "proved", True, 0),
        ("false", "refuted", False, 1),
        ("vacuous", "unproved", None, 1),
    ],
)
def test_a_claim_is_graded_like_ours(claims, run_here, name, grade, holds, status):
    ended, out, _ = run_here("verify", f"{claims}:{name}", "strength-ceiling", "--json")
    mine, ours = json.loads(out)["claims"]
    assert (ended, mine["id"], mine["origin"], mine["grade"], mine["holds"]) == (status, name, "user", grade, holds)
    assert mine.keys() == ours.keys()
    assert bool(mine["theorems"]) == (holds is True)
    assert mine["counterexample"] == ({"x": "0"} if holds is False else None)
    assert grade in run_here("verify", f"{claims}:{name}")[1]


@pytest.mark.parametrize(("name", "message"), [("missing", "no claim named"), ("relation", "must be a tr.proofs.Prop")])
def test_what_is_no_claim_is_refused(claims, name, message):
    with pytest.raises(ValueError, match=message):
        tr.verify(f"{claims}:{name}")


def test_the_users_words_stay_words(claims, run_here, tmp_path):
    _, out, _ = run_here("verify", f"{claims}:true", "--latex", "--report", str(tmp_path / "page.html"))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "<img src=x>" not in page and "&lt;script&gt;50% &amp; up" in page
    assert out.startswith(r"\begin{theorem}[{$<$script$>$50\% \& up") and r"\[ x + y > 0 \]" in out
    assert text(r"\input{a}]") == r"\textbackslash{}input\{a\}{]}"


def test_an_answer_is_not_taken_at_its_word():
    x = tr.proofs.scalars("x")
    forged = replace(tr.proofs.prove(x * x >= 0), proposition=tr.proofs.Proposition(x >= 0))
    with pytest.raises(ValueError, match="not its proposition"):
        tr.verify(forged)
