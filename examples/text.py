"""A small transformer predicts the next character of Python's reference manual, in a new cipher for each task."""

import re
import string
from pydoc_data.topics import topics

import torch
from common import options, report
from torch import Tensor, nn

import trainability as tr

ALPHABET, CONTEXT, WIDTH = string.ascii_lowercase + " ", 16, 32
WORDS = re.findall("[a-z]+", " ".join(topics.values()).lower())
TEXT = torch.tensor([ALPHABET.index(letter) for letter in " ".join(WORDS)])
FULL = {"runs": 8, "train_tasks": 30, "checkpoint_every": 6, "epochs": 4, "train_batch_size": 16, "train_lr": 0.01}
QUICK = {"epochs": 1, "train_examples": 160, "held_out_examples": 160}


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters, self.positions = nn.Embedding(len(ALPHABET), WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(ALPHABET)))

    def forward(self, letters: Tensor) -> Tensor:
        hidden = self.letters(letters) + self.positions.weight
        for block in self.blocks:
            hidden = block(hidden, nn.Transformer.generate_square_subsequent_mask(CONTEXT), is_causal=True)
        return self.head(hidden)


def enciphered_text(run: int, index: int) -> tuple[Tensor, Tensor]:
    """Random passages under a random permutation of the alphabet. The study seeds each call."""
    starts = torch.randint(len(TEXT) - CONTEXT, (512, 1))
    passages = torch.randperm(len(ALPHABET))[TEXT[starts + torch.arange(CONTEXT + 1)]]
    return passages[:, :-1], passages[:, 1:]


if __name__ == "__main__":
    results = tr.study(Transformer, enciphered_text, enciphered_text, "cross_entropy", **options("text", FULL, QUICK))
    report(results, "outcome_late_loss", sign=-1)
