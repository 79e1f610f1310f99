"""What a user would bring to the cases of `interfaces.py`. Run as a script, it writes their checkpoints and data."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import trainability as tr


def mlp(width: int = 200) -> nn.Sequential:
    return nn.Sequential(nn.Linear(90, width), nn.Tanh(), nn.Linear(width, 60), nn.Tanh(), nn.Linear(60, 7))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn, self.head = nn.GRU(9, 48, batch_first=True), nn.Linear(48, 7)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(x.view(-1, 10, 9))[0][:, -1])


def cnn() -> nn.Module:
    features = [nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 12, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(300, 10))


def data(n: int) -> tuple[Tensor, Tensor]:
    return torch.randn(n, 90), torch.randint(7, (n,))


def gradient_norm(model: nn.Module, inputs: Tensor, labels: Tensor, loss: Callable[..., Tensor]) -> object:
    return sum(g.square().sum() for g in torch.autograd.grad(loss(model(inputs), labels), model.parameters()))


def layers(depth: int) -> object:
    blocks = [layer for _ in range(depth) for layer in (nn.Linear(90, 90), nn.LayerNorm(90), nn.GELU())]
    return tr.diagnose(nn.Sequential(*blocks, nn.Linear(90, 7)), data(2000), "cross_entropy").layers


def train(width: int, remedy: "tr.remedies.Remedy | None" = None) -> None:
    model, (inputs, labels) = mlp(width), data(3200)
    optimizer = torch.optim.Adam(model.parameters())
    attached = remedy and remedy.attach(model, optimizer, inputs[:32])
    for step, rows in enumerate(torch.randint(3200, (2000, 32)), 1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimizer.step()
        if attached and step % 500 == 0:
            attached.end_task()


def with_lightning(width: int, measured: bool) -> None:
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layers = mlp(8 * width)

        def forward(self, inputs: Tensor) -> Tensor:
            return self.layers(inputs)

        def training_step(self, batch: list[Tensor]) -> Tensor:
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters())

    callbacks = [tr.callbacks.Lightning(tr.remedies.L2Init(), data(2000), "cross_entropy")] if measured else []
    batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*data(32_000)), 32)
    lightning.Trainer(max_epochs=1, callbacks=callbacks, enable_progress_bar=False).fit(Classifier(), batches)


def with_transformers(width: int, measured: bool) -> None:
    import peft
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=100, n_embd=width, n_layer=2, n_head=2))
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    texts = [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (400, 8))]
    callbacks = [tr.callbacks.Transformers(tr.remedies.L2Init(), texts[200:], steps=10)] if measured else []
    arguments = transformers.TrainingArguments("lora", max_steps=200, report_to="none")
    transformers.Trainer(model, arguments, train_dataset=texts[:200], callbacks=callbacks).train()


def with_ppo(width: int, measured: bool) -> None:
    from stable_baselines3 import PPO

    callback = tr.callbacks.StableBaselines(remedy=tr.remedies.L2Init(), every=4096) if measured else None
    PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [width, width]}).learn(4096, callback)


def study(n: int) -> None:
    """One run of two tasks, so three checkpoints, each measured on one task."""

    def tasks(run: int, index: int) -> tuple[Tensor, Tensor]:
        return torch.randn(n, 1, 28, 28), torch.randint(10, (n,))

    tr.study(cnn, tasks, tasks, "cross_entropy", out=f"study{n}", runs=1, train_tasks=2, held_out_tasks=1)


if __name__ == "__main__":
    for index in range(5):
        torch.save(mlp().state_dict(), f"{index}.pt")
    for count in 3, 30:
        Path(f"run{count}").mkdir()
        for index in range(count):
            torch.save(mlp().state_dict(), f"run{count}/step_{index}.pt")
    for n in 500, 50_000:
        x, y = data(n)
        np.savez(f"{n}.npz", inputs=x, labels=y)
        np.savetxt(f"{n}.csv", np.c_[x, y], "%.6g", ",", header="x," * 90 + "label", comments="")
