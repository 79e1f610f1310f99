"""Models that take their labels."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers.models.gpt2 import modeling_gpt2

import trainability as tr
from tests.numerics import oracle
from tests.numerics.agreement import assert_measured_rightly

torch.manual_seed(0)
# One is as long as the vocabulary is large, so that its logits are square.
SENTENCES = [torch.randint(1, 7, (length,)) for length in (3, 7, 2, 5)]
COMMON = {"vocab_size": 7, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1, "initializer_range": 0.3}
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, **COMMON}


def gpt2(**options):
    # The mask that older versions build for their default attention overflows in float64.
    if hasattr(modeling_gpt2, "_prepare_4d_causal_attention_mask_for_sdpa"):
        options["attn_implementation"] = "eager"
    return hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=8, n_layer=1, n_head=2, n_positions=8, **COMMON, **options))


def t5():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    return hf.T5ForConditionalGeneration(hf.T5Config(vocab_size=7, decoder_start_token_id=0, **sizes))


MODELS = {
    "causal": (gpt2, lambda text: text),
    "masked": (
        lambda: hf.BertForMaskedLM(hf.BertConfig(**SIZES)),
        lambda text: text.masked_fill(torch.arange(len(text)) % 2 == 0, -100),
    ),
    "seq2seq": (t5, lambda text: text.flip(0)[1:]),
    "classification": (lambda: hf.BertForSequenceClassification(hf.BertConfig(**SIZES)), lambda text: text[:1] % 2),
}


def task_of(name):
    torch.manual_seed(0)
    make, label = MODELS[name]

    def collate(texts):
        ids, labels = pad_sequence(texts, True), pad_sequence(list(map(label, texts)), True, -100)
        return hf.BatchEncoding(
            {
                "input_ids": ids,
                "attention_mask": (ids > 0).long(),
                "labels": labels.squeeze(1) if name == "classification" else labels,
            }
        )

    return make().double().eval(), collate, lambda net, rows: net(**collate([SENTENCES[row] for row in rows])).loss


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("loss", "loader"), [("cross_entropy", True), ("model", False)])
def test_every_measurement_is_of_the_models_own_loss(name, loss, loader):
    model, collate, loss_of_rows = task_of(name)
    data = DataLoader(SENTENCES, 2, collate_fn=collate) if loader else collate(SENTENCES)
    assert_measured_rightly(model, data, loss, loss_of_rows, 4, rel=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("loss", "loader"), [(nn.CrossEntropyLoss(), False), (lambda out, y: out.loss, True)])
def test_other_spellings_of_that_loss(name, loss, loader):
    model, collate, loss_of_rows = task_of(name)
    data = DataLoader(SENTENCES, 2, collate_fn=collate) if loader else collate(SENTENCES)
    expected = oracle.enumerated_readiness(model, lambda rows: loss_of_rows(model, rows), 4, 2)
    assert tr.readiness(model.float(), data, loss, 2).to_dict() == pytest.approx(expected, rel=1e-4)


def test_the_shift_is_found_where_all_logits_are_equal():
    model, ids = gpt2(tie_word_embeddings=False).eval(), SENTENCES[1].view(1, 7)
    nn.init.zeros_(model.lm_head.weight)
    own = model(ids, labels=ids).loss
    expected = (oracle.flat_gradient(own, model).square().sum() / own).item()
    assert tr.readiness(model, (ids, ids), "cross_entropy").strength == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("returned", [torch.clone, torch.Tensor.float])
def test_the_shift_is_found_where_the_models_loss_bypasses_the_logits_it_returns(shift, returned):
    class Bigram(nn.Embedding):
        def forward(self, tokens, labels):
            logits = super().forward(tokens)
            own = F.cross_entropy(logits[:, : 5 - shift].mT, labels[:, shift:])
            return {"logits": returned(logits), "loss": own}

    torch.manual_seed(0)
    model, tokens = Bigram(9, 9).double(), torch.randint(9, (12, 5))
    found, expected = (tr.readiness(model, (tokens, tokens), loss) for loss in (nn.CrossEntropyLoss(), "model"))
    assert found.to_dict() == pytest.approx(expected.to_dict(), rel=1e-5)


def test_a_wrapper_that_only_passes_its_keywords_on():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = gpt2()

        def forward(self, **batch):
            return self.inner(**batch)

    model, ids = Wrapper().eval(), torch.randint(7, (5, 4))
    found = tr.readiness(model, {"input_ids": ids, "labels": ids}, "cross_entropy")
    assert found.loss == pytest.approx(model(input_ids=ids, labels=ids).loss.item())


X, Y = torch.randn(5, 4).double(), torch.arange(5) % 3


class Trained(nn.Linear):
    def __init__(self, returns):
        super().__init__(4, 3, dtype=torch.float64)
        self.returns = returns

    def forward(self, x, labels=None):
        logits = super().forward(x)
        return logits if labels is None else self.returns(F.cross_entropy(logits, labels), logits)


@pytest.mark.parametrize("loss", ["model", "cross_entropy", F.cross_entropy, lambda f, y: F.cross_entropy(f, y)])
@pytest.mark.parametrize(
    "returns",
    [
        lambda loss, f: loss,
        lambda loss, f: (loss, f),
        lambda loss, f: (f, loss),
        lambda loss, f: {"loss": loss, "logits": f},
    ],
)
def test_a_loss_returned_in_any_form(returns, loss):
    model = Trained(returns)
    expected = oracle.readiness(model, X, Y, F.cross_entropy, 4)
    assert tr.readiness(model, (X, Y), loss).to_dict() == pytest.approx(expected)


def test_a_name_agrees_with_a_loss_that_has_another_term():
    model = Trained(lambda loss, f: (loss + f.square().mean(), f))
    found = tr.readiness(model, (X, Y), "cross_entropy")
    assert (found.loss, "own loss" in found.notes[0]) == (pytest.approx(model(X, Y)[0].item()), True)
    assert tr.readiness(model, (X, Y), nn.CrossEntropyLoss()).loss == pytest.approx(F.cross_entropy(model(X), Y).item())


def test_a_model_with_no_loss_of_its_own_is_refused():
    with pytest.raises(ValueError, match="must return its loss"):
        tr.readiness(nn.Linear(4, 3), (X, Y), "model")
