"""Exact readiness where examples weigh differently, in plain gradients of the same data as one batch, on one core.

python benchmarks/language_model.py        (needs transformers; the weights are random, so nothing is downloaded)
"""

import sys
from functools import partial
from typing import Any

import networks
import torch
from threadpoolctl import threadpool_limits
from timing import race
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, logging

import trainability as tr

DISTILGPT2 = {"n_layer": 6}
TINY = {"n_layer": 2, "n_embd": 64, "n_head": 2, "vocab_size": 1000}
SMALL = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 8000}


def padded(sentences: list[Tensor]) -> dict[str, Tensor]:
    labels = pad_sequence(sentences, batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}


def compare(title: str, model: nn.Module, plain_loss: Any, forms: dict[str, tuple[Any, Any]], rounds: int) -> None:
    def readiness(data: Any, loss: Any) -> None:
        assert tr.readiness(model, data, loss).method == "exact"

    rivals = {name: partial(readiness, *form) for name, form in forms.items()}
    seconds = race({"plain": lambda: torch.autograd.grad(plain_loss(), list(model.parameters())), **rivals}, rounds)
    print(f"{title}: a plain gradient takes {seconds['plain'] * 1e3:,.0f} ms")
    for name in forms:
        print(f"  {name:32} {seconds[name] / seconds['plain']:5.2f} gradients", flush=True)


def language_model(title: str, config: dict[str, int], count: int, longest: int) -> None:
    model = GPT2LMHeadModel(GPT2Config(**config)).eval()
    words = min(8000, model.config.vocab_size)
    sentences = [torch.randint(words, (length,)) for length in torch.randint(longest // 4, longest + 1, (count,))]
    batch, loader = padded(sentences), DataLoader(sentences, collate_fn=padded)  # type: ignore[arg-type, var-annotated]
    forms = {
        "one padded batch": (batch, "cross_entropy"),
        "a loader that pads": (loader, "cross_entropy"),
        "one padded batch, loss='model'": (batch, "model"),
    }
    compare(f"{title}, {count} sentences of up to {longest} tokens", model, lambda: model(**batch).loss, forms, 1)


def weighted_classes() -> None:
    model, inputs, labels = networks.mlp()
    weighted, plain = nn.CrossEntropyLoss(torch.linspace(1, 10, 10)), nn.CrossEntropyLoss()
    forms = {
        "class weights": ((inputs, labels), weighted),
        "ignored labels": ((inputs, labels.masked_fill(labels == 0, -100)), plain),
    }
    compare(f"784-100-100-100-10, {len(labels):,} examples", model, lambda: weighted(model(inputs), labels), forms, 5)


if __name__ == "__main__":
    logging.set_verbosity_error()
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.manual_seed(0)
    cases = {
        "distilgpt2": partial(language_model, "distilgpt2's shape", DISTILGPT2, 16, 32),
        "tiny": partial(language_model, "a tiny GPT-2", TINY, 32, 32),
        "small": partial(language_model, "a small GPT-2", SMALL, 16, 32),
        "many": partial(language_model, "a small GPT-2", SMALL, 160, 32),
        "classes": weighted_classes,
    }
    for name in sys.argv[1:] or cases:
        cases[name]()
