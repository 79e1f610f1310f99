"""The same examples, in any container, give the same numbers."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils import data

import trainability as tr
from tests.numerics import oracle
from tests.numerics.zoo import Net

torch.manual_seed(0)
MODEL = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3)).double()
X, Y = torch.randint(9, (23, 4)).double(), torch.randint(3, (23,))
PAIRS = data.TensorDataset(X, Y)
PADDED = data.TensorDataset(torch.cat([X + 1, X]), torch.cat([Y, Y]))
LATER = range(23, 46)


class Items(data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 23

    def __getitem__(self, index):
        return self.item(index)


class Stream(data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def read_only(array):
    array.flags.writeable = False
    return array


FORMS = {
    "list": lambda: [X, Y],
    "numpy": lambda: (X.float().numpy(), Y.numpy().astype(np.uint16)),
    "pixels": lambda: (X.to(torch.uint8), Y),
    "python lists": lambda: (X.tolist(), Y.tolist()),
    "awkward numpy": lambda: (read_only(X.numpy()[::-1].astype(">f8"))[::-1], Y.numpy()[:, None]),
    "dict": lambda: {"inputs": X, "labels": Y},
    "tensor dataset": lambda: PAIRS,
    "subset": lambda: data.Subset(PADDED, LATER),
    "dataset": lambda: Items(lambda i: (X[i].numpy(), int(Y[i]))),
    "dataset of dicts": lambda: Items(lambda i: {"image": X[i], "label": Y[i]}),
    "shuffled loader": lambda: data.DataLoader(PAIRS, 5, shuffle=True),
    "loader that drops": lambda: data.DataLoader(PAIRS, 5, shuffle=True, drop_last=True),
    "loader of a part": lambda: data.DataLoader(PADDED, 5, sampler=data.SubsetRandomSampler(LATER)),
    "batch sampler": lambda: data.DataLoader(PADDED, batch_sampler=[LATER[9:], LATER[:9]]),
    "ready batches": lambda: data.DataLoader(list(zip(X.split(5), Y.split(5), strict=True)), batch_size=None),
    "stream": Stream,
    "streaming loader": lambda: data.DataLoader(Stream(), 5),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data(form, force):
    gain = partial(tr.k_step_gain, MODEL, loss="cross_entropy", steps=2, rollouts=3)
    expected_gain = gain(data=(X, Y))[2].mean
    force(chunk_size=4, memory=100)
    found = tr.readiness(MODEL, FORMS[form](), "cross_entropy")
    assert found.examples == 23
    assert found.to_dict() == pytest.approx(oracle.readiness(MODEL, X, Y, F.cross_entropy, 4), rel=1e-10)
    assert gain(data=FORMS[form]())[2].mean == pytest.approx(expected_gain, rel=1e-9)


def test_a_loader_that_pads_each_batch(force):
    force(chunk_size=5)
    words = nn.Embedding(10, 4, padding_idx=0)
    model = Net(lambda s, x: s.body(s.words(x).sum(1)), words=words, body=MODEL).double()
    texts = [X[i, : 1 + i // 6].long() + 1 for i in range(23)]

    def collate(rows):
        return nn.utils.rnn.pad_sequence([texts[row] for row in rows], batch_first=True), Y[rows]

    found = tr.diagnose(model, data.DataLoader(range(23), 4, collate_fn=collate), "cross_entropy")
    assert dict(found) == pytest.approx(dict(tr.diagnose(model, collate(list(range(23))), "cross_entropy")), rel=1e-9)


def test_no_more_than_a_chunk_is_held(force):
    force(chunk_size=4)
    sizes = []

    def collate(items):
        sizes.append(len(items))
        return data.default_collate(items)

    tr.diagnose(
        MODEL, data.DataLoader(data.ConcatDataset([PAIRS] * 5), collate_fn=collate), "cross_entropy", hessian="gram"
    )
    assert max(sizes) < 12


def with_value(tensor, value):
    spoilt = tensor.double().clone()
    spoilt[17] = value
    return spoilt


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ((X[:0], Y[:0]), "empty"),
        (data.DataLoader(data.TensorDataset(X[:0], Y[:0])), "empty"),
        ((X, Y[:-1]), "both 23 and 22 examples"),
        ((with_value(X, torch.nan), Y), "inputs hold NaN"),
        ((with_value(X, torch.inf), Y), "inputs hold NaN or infinity"),
        ((X, with_value(Y, torch.nan)), "labels hold NaN"),
        ((X[:, :3], Y), r"failed on examples of shape \(3,\)"),
        ((X, np.array(["cat"] * 23)), "labels must be real numbers"),
        (X, "must be a pair"),
        (data.TensorDataset(X), "inputs and labels"),
        ({"a": X, "b": Y}, "no labels"),
        (data.DataLoader([(X[:2], Y[:2]), (X[:2, :3], Y[:2])], batch_size=None), "share their shapes"),
    ],
)
@pytest.mark.parametrize("measure", [tr.readiness, tr.diagnose, partial(tr.k_step_gain, steps=1, rollouts=2)])
def test_bad_data_is_named(bad, message, measure):
    with pytest.raises((ValueError, TypeError), match=message):
        measure(MODEL, bad, "cross_entropy")


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr("trainability.numerics.problem.data.MOST_STREAMED_EXAMPLES", 10)
    with pytest.raises(ValueError, match="finite part"):
        tr.readiness(MODEL, Stream(), "cross_entropy")
