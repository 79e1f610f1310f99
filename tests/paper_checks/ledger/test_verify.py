import re

import pytest

import trainability as tr
from tests.paper_checks.ledger.support import judged_with, parts_of, tampered
from trainability.constructions.blocks import explicitly
from trainability.constructions.stuck import FORMULAS, counterexample
from trainability.paper_checks.ledger.checkpoints import member
from trainability.paper_checks.ledger.claims import CLAIMS, Part
from trainability.theory.checker import rules
from trainability.theory.checker.facts import BUILT_IN, FACTS, LIPSCHITZ
from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.terms import Rejected
from trainability.theory.checker.writeup import require_legible, sources


@pytest.fixture(scope="module")
def ledger():
    return {claim.id: claim for claim in tr.verify()}


@pytest.fixture(scope="module")
def all_theorems():
    parts = [theorem for claim in CLAIMS for theorem, *_ in parts_of(claim)]
    lemmas = [source for theorem in parts for source in sources(theorem) if isinstance(source, Theorem)]
    return list(dict.fromkeys(parts + lemmas))


def test_every_claim_holds_and_all_but_the_escape_are_proved(ledger):
    assert len(ledger) == 25
    assert [claim.id for claim in ledger.values() if claim.holds is not True] == []
    assert {claim.id: claim.grade for claim in ledger.values() if claim.grade != "proved"} == {
        "readiness-saddle": "tested"
    }
    assert {claim.origin for claim in ledger.values()} == {"paper", "reported", "ours"}


def test_each_claim_shows_the_facts_that_it_rests_on(ledger):
    names = {claim.id: {fact.name for fact in claim.facts} for claim in ledger.values()}
    assert names["readiness-bound"] == {"linearity of expectation", "Richter's theorem", "two-sided descent lemma"}
    assert names["zero-head-entk"] == {"chain rule"}
    assert {"Markov's inequality", "softplus bound", "independence of draws"} <= names["random-init-progress"]
    shown = {form.title for claim in ledger.values() for fact in claim.facts for form in fact.statements}
    # The facts that only the language of tr.proofs needs.
    topics = {"the semidefinite order", "inverses and square roots of matrices"}
    for_users = {LIPSCHITZ}.union(*map(FACTS.get, topics))
    assert shown == {fact.title for facts in FACTS.values() for fact in facts if fact not in for_users}
    assert set.union(*names.values()) == {*FACTS, *BUILT_IN} - topics


def test_every_proof_is_written_out_in_text_and_latex(ledger):
    for theorem in (each for claim in ledger.values() for each in claim.theorems + claim.lemmas):
        lines = {line.number: line for line in theorem.assumptions + theorem.steps}
        assert [lines[number].formula for number in theorem.concluded_in] == list(theorem.conclusions)
        assert not any("?" in line.reason for line in lines.values())
        formulas = [each.formula for each in (*lines.values(), *theorem.definitions)]
        for latex in (each.latex for each in formulas + [line.certificate for line in lines.values()] if each):
            assert latex.isascii(), latex
            assert latex.count("{") == latex.count("}")


def test_no_two_things_in_a_proof_print_alike(all_theorems):
    for theorem in all_theorems:
        require_legible(theorem)


def test_a_long_constant_says_what_it_is(ledger):
    for theorem in (each for claim in ledger.values() for each in claim.theorems + claim.lemmas):
        lines = theorem.assumptions + theorem.steps
        texts = [str(part) for line in lines for part in (line.formula, line.reason, line.certificate, *line.values)]
        texts += [each.formula.text for each in theorem.definitions if not each.meaning]
        assert [text for text in texts if re.search(r"[0-9]{6}", text)] == [], theorem.title


def test_each_claim_has_a_short_meaning_and_an_idea(ledger):
    assert all(10 < len(claim.meaning) <= 55 and 80 < len(claim.idea) < 800 for claim in ledger.values())


def test_theorems_that_nothing_joins_prove_a_claim_only_if_each_says_its_part():
    (first,), (second,) = parts_of("strength-ceiling"), parts_of("readiness-bound")
    for says, grade in (("", ""), "tested"), (("one", ""), "tested"), (("one", "two"), "proved"):
        result = judged_with("strength-ceiling", first._replace(says=says[0]), second._replace(says=says[1]))
        assert result.grade == grade
    assert [each.says for each in result.theorems] == ["one", "two"]


def test_every_tampered_certificate_is_rejected(all_theorems):
    for theorem in all_theorems:
        rules.check(theorem)
    forgeries = [each for theorem in all_theorems for each in tampered(theorem)]
    for step, forged in forgeries:
        with pytest.raises(Rejected, match=f"step {step}:"):
            rules.check(forged)
    assert len(forgeries) > 300


@pytest.mark.parametrize(("family", "size", "repeats"), [("balanced", 6, 1), ("twins", 2, 5), ("silent", 2, 4)])
def test_the_theorems_hold_on_other_members(family, size, repeats):
    theorem = explicitly(counterexample(FORMULAS[family], "mse"), FORMULAS[family].members)
    assert judged_with("regression-counterexample", Part(theorem, [member(family, size, repeats)])).holds


def test_claims_come_one_by_one_or_as_a_list_in_the_order_asked():
    asked = ["strength-ceiling", "zero-head-entk"]
    assert [claim.id for claim in tr.verify(*asked, asked[0])] == [claim.id for claim in tr.verify(asked)] == asked


@pytest.mark.parametrize("claim", ["readiness-bond", 3, None, ""])
def test_an_unknown_claim_is_refused(claim):
    with pytest.raises(ValueError, match="unknown claim"):
        tr.verify("strength-ceiling", claim)
