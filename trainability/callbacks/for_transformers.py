"""The callback for the Hugging Face Trainer."""

from collections.abc import Mapping
from itertools import islice
from traceback import walk_stack
from typing import Any

from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainerState

from trainability.callbacks.monitor import Monitor
from trainability.numerics.generators import globally_seeded


class Transformers(Monitor, TrainerCallback):
    """For `transformers.Trainer(callbacks=[...])`. A step is one of the optimiser's.

    `data` may be a dataset like the Trainer's own, which its collator then batches. The loss is by default the
    model's own, and the batch size the Trainer's. In full fine-tuning, give the pretrained model as `reference`.
    """

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **given: Any) -> None:
        self._release()  # The Trainer does not say when a run fails.
        # A callback is not handed its Trainer, and only the Trainer can reach TensorBoard and the other loggers.
        callers = (frame.f_locals.get("self") for frame, _ in walk_stack(None))
        self._trainer: Any = next(each for each in callers if isinstance(each, Trainer))
        self._loss = "model" if self._loss is None else self._loss
        if self._remedy:
            # Reading from the loader itself would move it on, and change the run.
            with globally_seeded(0):
                loader = given["train_dataloader"]
                batch = loader.collate_fn(list(islice(loader.dataset, 2)))
            self._attach("model", given["model"], given["optimizer"], batch)
        self._begin(state.global_step)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._before_training()

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._advance(state.global_step)

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._end(state.global_step)

    def _record(self, step: int) -> None:
        trainer, data = self._trainer, self._data
        size = trainer.args.per_device_train_batch_size
        if not isinstance(data, DataLoader | Mapping | tuple | None):
            loader = trainer.get_test_dataloader(data)  # This drops the columns that the model does not take.
            data = DataLoader(loader.dataset, size, collate_fn=loader.collate_fn)
        values = self._measure(step, "model", trainer.model, trainer.optimizer, data, batch_size=size)
        # Logging clears this flag, which would lose the Trainer's own record of the step.
        should_log = trainer.control.should_log
        trainer.log(values)
        trainer.control.should_log = should_log
