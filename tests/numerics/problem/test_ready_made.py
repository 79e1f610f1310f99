"""Loaders that leave the batching to their dataset, and labels padded with a token of their own."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

import trainability as tr


class Tagger(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.recur, self.head = nn.Embedding(9, 4), nn.GRU(4, 5, batch_first=batch_first), nn.Linear(5, 9)

    def forward(self, tokens):
        return self.head(self.recur(self.embed(tokens))[0])


def loss(outputs, labels):
    return nn.functional.cross_entropy(outputs.flatten(0, 1), labels.flatten(), ignore_index=8)


TOKENS = torch.randint(8, (12, 5), generator=torch.Generator().manual_seed(0))
EXAMPLES = TOKENS[:, :-1], TOKENS[:, 1:]


def test_time_steps_are_not_taken_for_examples():
    batches = [(each.T[:-1], each.T[1:]) for each in TOKENS.split(3)]
    with pytest.raises(ValueError, match="rows are not separate examples"):
        tr.readiness(Tagger(batch_first=False), DataLoader(batches, batch_size=None), loss)


def test_batch_norm_and_dropout_leave_the_rows_examples():
    model, inputs = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 8)), TOKENS.float()
    loader = DataLoader(list(zip(inputs.split(3), TOKENS[:, 0].split(3), strict=True)), batch_size=None)
    assert tr.readiness(model, loader, "cross_entropy").examples == 12
    for measure in (partial(tr.plasticity, steps=3), partial(tr.readiness, batches=4, train=True)):
        found, expected = (measure(model, each, "cross_entropy") for each in (loader, (inputs, TOKENS[:, 0])))
        assert str(found) == str(expected)
        model[2].p = 0  # Reading a loader takes a draw, so the masks of a readiness would differ.


def test_a_dataset_that_is_given_lists_of_indices_makes_every_batch():
    class TimeFirst:
        def __getitem__(self, rows):
            return TOKENS[rows].T[:-1], TOKENS[rows].T[1:]

    loader = DataLoader(TimeFirst(), batch_size=None, sampler=BatchSampler(SequentialSampler(TOKENS), 3, False))
    found, expected = tr.readiness(Tagger(False), loader, loss), tr.readiness(Tagger(True), EXAMPLES, loss)
    assert found.method == "exact" and found.to_dict() == pytest.approx(expected.to_dict(), rel=1e-5)


def test_any_padding_token_may_be_ignored():
    inputs, labels = EXAMPLES
    padded = torch.arange(4) > torch.arange(12)[:, None] % 4
    found = tr.readiness(Tagger(True), (inputs, labels.masked_fill(padded, 8)), loss)
    expected = tr.readiness(Tagger(True), (inputs, labels.masked_fill(padded, -100)), "cross_entropy")
    assert found.method == "exact" and found.to_dict() == pytest.approx(expected.to_dict(), rel=1e-5)
