"""The callback for Lightning."""

from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from trainability.callbacks.monitor import Monitor
from trainability.numerics.problem.data import Splitter


class Lightning(Monitor, Callback):
    """For `lightning.Trainer(callbacks=[...])`. A step is one of the optimiser's.

    The module needs one optimiser, and a `forward` that takes a batch without its labels.
    """

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, *_: Any) -> None:
        if not self._is_training:
            self._start(trainer, module, batch)
        self._before_training()

    def _start(self, trainer: Trainer, module: LightningModule, batch: Any) -> None:
        if len(trainer.optimizers) != 1:
            raise ValueError(
                f"this callback follows one optimiser, but the module has {len(trainer.optimizers)}: "
                "call remedy.attach and tr.plasticity for each network yourself"
            )
        self._trainer = trainer
        if self._remedy:
            inputs = Splitter(needs_labels=False).collated(batch, 1).inputs
            self._attach("model", module, trainer.optimizers[0], inputs)
        self._begin(trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._advance(trainer.global_step)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if self._is_training:
            self._end(trainer.global_step)

    def on_exception(self, *_: Any) -> None:
        self._release()

    def _record(self, step: int) -> None:
        trainer = self._trainer
        values = self._measure(step, "model", trainer.lightning_module, trainer.optimizers[0], self._data)
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in values.items()})
        for logger in trainer.loggers:
            logger.log_metrics(values, step)
