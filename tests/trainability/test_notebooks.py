"""Each result as a table and as a picture."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn

import trainability as tr
from trainability.numerics.quantities import SCOPE_OF_READINESS

MODEL = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
TASK = MODEL, (torch.arange(40.0).view(20, 2).sin(), torch.arange(20.0).cos()), "mse"


def table_of(result):
    assert "<table" in result._repr_html_()
    return result.to_frame()


def drawn(result):
    figure = result.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    return figure.axes[0]


def assert_says_its_scope(result):
    assert repr(result).count(SCOPE_OF_READINESS) == result._repr_html_().count("the next few small steps") == 1


def test_readiness():
    found = tr.readiness(*TASK)
    assert table_of(found)["value"].to_dict() == found.to_dict()
    assert_says_its_scope(found)
    assert "not measured" in repr(replace(found, readiness=math.nan))


@pytest.mark.parametrize("measure", [tr.k_step_gain, tr.forecast])
def test_gains(measure):
    found = measure(*TASK, steps=(1, 5), lr=0.01)
    gains = [getattr(found[k], "mean", found[k]) for k in (1, 5)]
    assert table_of(found)["gain"].to_dict() == dict(zip((1, 5), gains, strict=True))
    assert drawn(found).lines[0].get_ydata().tolist() == gains
    assert_says_its_scope(found)


def test_plasticity():
    found = tr.plasticity(*TASK, steps=5)
    assert table_of(found).loc["gap"].tolist() == [found.gap.mean, found.gap.low, found.gap.high]
    assert drawn(found).lines[1].get_ydata() == pytest.approx(found.reference_curve.mean(0))


def test_an_audit_keeps_a_name_as_text():
    verdict = tr.AuditVerdict("scale", 7, None, (), {"<script>": 2})
    found = tr.Audit("<b>mine</b>", 0, {"scale": verdict}, "gain")
    assert table_of(found).loc["scale", ["status", "cases", "failures"]].tolist() == ["survived", 7, 2]
    assert "<b>" not in found._repr_html_() and "<script>" not in found._repr_html_()
    assert_says_its_scope(found)


def test_a_bound_check():
    found = tr.check_bound(lambda strength, reliability, smoothness, lr: 2.0, examples=3)
    assert table_of(found).loc["counterexample", "slack"] == found.counterexample.gain - 2


def test_claims():
    found = tr.verify("strength-ceiling")
    assert table_of(found).loc["strength-ceiling", ["grade", "holds"]].tolist() == ["proved", True]
    assert table_of(found[0])["holds"].all()


def test_a_counterexample():
    found = tr.counterexample("twins", n=6)
    assert table_of(found).loc["family", "value"] == "twins"
    assert drawn(found).images[0].get_array().shape == (6, 3)
