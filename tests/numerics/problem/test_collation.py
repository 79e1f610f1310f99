"""A batch is whatever the user's collate_fn makes of its examples."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pack_sequence, pad_sequence
from torch.utils.data import DataLoader, IterableDataset

import trainability as tr
from tests.marks import needs_torchscript
from tests.numerics.agreement import assert_measured_rightly
from tests.numerics.zoo import Net

torch.manual_seed(0)
LENGTHS = [3, 2, 7, 2, 1, 4, 2, 3]
TEXTS = [(torch.randint(1, 9, (length,)), index % 3) for index, length in enumerate(LENGTHS)]


class Reader(Net):
    def __init__(self, function):
        torch.manual_seed(0)
        super().__init__(function, words=nn.Embedding(9, 4), rnn=nn.GRU(4, 4), head=nn.Linear(4, 3))
        self.double()

    def forward(self, *inputs):
        return self.head(self.function(self, *inputs).tanh())


def texts(items):
    return [text for text, _ in items]


def classes(items):
    return torch.tensor([label for _, label in items])


def lengths(items):
    return torch.tensor([len(text) for text, _ in items])


def longest_first(items):
    items.sort(key=lambda item: -len(item[0]))
    return pad_sequence(texts(items)), lengths(items), classes(items)


def padded(items):
    return pad_sequence(texts(items), batch_first=True), classes(items)


def masked_mean(s, x):
    return (s.words(x) * (x > 0)[..., None]).sum(1) / (x > 0).sum(1, keepdim=True)


FORMS = {
    "sorted lengths": (longest_first, lambda s, x, n: s.rnn(pack_padded_sequence(s.words(x), n))[1][0]),
    "packed": (
        lambda items: (pack_sequence(texts(items), enforce_sorted=False), classes(items)),
        lambda s, x: s.rnn(x._replace(data=s.words(x.data)))[1][0],
    ),
    "offsets": (
        lambda items: (torch.cat(texts(items)), lengths(items).cumsum(0) - lengths(items), classes(items)),
        lambda s, x, offsets: F.embedding_bag(x, s.words.weight, offsets),
    ),
    "masked padding": (padded, masked_mean),
    "lengths in a list": (
        lambda items: (padded(items)[0], lengths(items).tolist(), classes(items)),
        lambda s, x, n: torch.stack([s.words(row[:length]).mean(0) for row, length in zip(x, n, strict=True)]),
    ),
    "one shape, reordered": (
        lambda items: (torch.stack([each[:1] for each in texts(items)]).flip(0), classes(items).flip(0)),
        masked_mean,
    ),
}


def through(collate, items=TEXTS, loss=F.cross_entropy):
    def loss_of_rows(model, rows):
        *inputs, labels = collate([items[row] for row in rows])
        return loss(model(*inputs), labels)

    return loss_of_rows


@pytest.mark.parametrize("form", FORMS)
def test_batches_that_are_no_stack_of_their_examples(form, force):
    force(chunk_size=3)
    collate, function = FORMS[form]
    data = DataLoader(TEXTS, 3, shuffle=True, collate_fn=collate)
    assert_measured_rightly(Reader(function), data, "cross_entropy", through(collate), 8)


def test_a_stream_is_collated_from_its_items():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(TEXTS)

    collate, function = FORMS["offsets"]
    data = DataLoader(Stream(), 3, collate_fn=collate)
    assert_measured_rightly(Reader(function), data, "cross_entropy", through(collate), 8)


def test_a_batch_that_is_an_object():
    @dataclass(frozen=True)
    class Texts:
        tokens: list
        labels: torch.Tensor

    model = Reader(lambda s, batch: torch.stack([s.words(each).mean(0) for each in batch.tokens]))
    data = DataLoader(TEXTS, collate_fn=lambda items: Texts(texts(items), classes(items)))
    loss_of_rows = through(lambda items: (data.collate_fn(items), classes(items)))
    assert_measured_rightly(model, data, "cross_entropy", loss_of_rows, 8)


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(ignore_index=0), lambda f, y: F.cross_entropy(f, y, ignore_index=0)]
)
def test_a_label_for_each_token(loss):
    def collate(items):
        tokens = padded(items)[0]
        return tokens, (tokens % 2 + 1) * (tokens > 0)

    model = Net(lambda s, x: s.body(x).mT, body=Reader(lambda s, x: s.words(x).cumsum(1)))
    assert_measured_rightly(model, DataLoader(TEXTS, collate_fn=collate), loss, through(collate, loss=loss), 8)


@pytest.mark.parametrize("zero_head", [False, True])
@pytest.mark.parametrize("long_one", [0, 17, 39])
def test_padding_that_changes_an_output_is_not_exact(long_one, zero_head, force):
    force(memory=10**6)
    items = [(torch.randint(1, 9, (5 if index == long_one else 4,)), index % 3) for index in range(40)]
    model = Reader(lambda s, x: s.words(x).mean(1))
    if zero_head:
        nn.init.zeros_(model.head.weight)
    found = tr.readiness(model, DataLoader(items, collate_fn=padded), "cross_entropy", batches=2)
    assert found.method == "sampled"
    assert found.loss == pytest.approx(through(padded, items)(model, range(40)).item())


def test_a_collate_fn_that_draws_is_sampled():
    def masking(items):
        tokens, labels = padded(items)
        return tokens.masked_fill(torch.rand(tokens.shape) < 1e-6, 1), labels

    found = tr.readiness(Reader(masked_mean), DataLoader(TEXTS, collate_fn=masking), "cross_entropy", batches=2)
    assert (found.method, "collate_fn draws" in found.notes[0]) == ("sampled", True)


class Graphs(nn.Module):
    def __init__(self, pools):
        from torch_geometric.nn import GCNConv

        super().__init__()
        self.pools, self.convolution, self.head = pools, GCNConv(3, 4), nn.Linear(4, 3)

    def forward(self, x, edge_index, batch):
        from torch_geometric.nn import global_mean_pool

        nodes = self.convolution(x, edge_index).tanh()
        return self.head(global_mean_pool(nodes, batch) if self.pools else nodes)


@needs_torchscript  # torch_geometric cannot be imported without it.
@pytest.mark.parametrize(("pools", "whole"), [(True, True), (True, False), (False, True)])
def test_torch_geometric(pools, whole):
    from torch_geometric.data import Batch, Data
    from torch_geometric.loader import DataLoader as GraphLoader

    torch.manual_seed(0)
    graphs = [
        Data(torch.randn(n, 3).double(), torch.randint(n, (2, 5)), y=torch.randint(3, (1 if pools else n,)))
        for n in LENGTHS[:5]
    ]
    model = Graphs(pools).double()
    if whole:
        model = Net(lambda s, batch: s.body(batch.x, batch.edge_index, batch.batch), body=model)

    def loss_of_rows(net, rows):
        batch = Batch.from_data_list([graphs[row] for row in rows])
        return F.cross_entropy(net(batch) if whole else net(batch.x, batch.edge_index, batch.batch), batch.y)

    assert_measured_rightly(model, GraphLoader(graphs, 2), "cross_entropy", loss_of_rows, 5)
    with pytest.raises(TypeError, match="torch_geometric's DataLoader"):
        tr.readiness(model, graphs[0], "cross_entropy")


def ctc(outputs, labels):
    return F.ctc_loss(outputs.log_softmax(-1), *labels)


def by_example(outputs, labels):
    return torch.stack([F.cross_entropy(each, own["class"]) for each, own in zip(outputs, labels, strict=True)]).mean()


OTHER_OUTPUTS = {
    # The longest text has as many tokens as the trial has examples.
    "time first": (
        lambda items: (pad_sequence(texts(items)), (classes(items) % 2 + 1, lengths(items), lengths(items) ** 0)),
        lambda s, x: s.body(x),
        ctc,
    ),
    "flattened with its padding": (
        lambda items: (padded(items)[0], (padded(items)[0].flatten() - 1).clamp(max=2)),
        lambda s, x: s.body(x).flatten(0, 1),
        nn.CrossEntropyLoss(ignore_index=-1),
    ),
    "a list": (
        lambda items: (texts(items), [{"class": each} for each in classes(items)]),
        lambda s, x: [s.body(each).mean(0) for each in x],
        by_example,
    ),
}


@pytest.mark.parametrize("form", OTHER_OUTPUTS)
def test_outputs_that_have_no_row_for_each_example(form):
    collate, function, loss = OTHER_OUTPUTS[form]
    model = Net(function, body=Reader(lambda s, x: s.words(x)))
    assert_measured_rightly(model, DataLoader(TEXTS, collate_fn=collate), loss, through(collate, loss=loss), 8)
