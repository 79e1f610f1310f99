"""Checking labels against the outputs that they go with, a batch at a time."""

import torch
from torch import Tensor

from .named import differ_by_unit_axes

IGNORED = -100


class BinaryCoding:
    """Accepts 0/1 or ±1, and remembers which, so that a mixture is caught even across batches."""

    def __init__(self) -> None:
        self._negatives: set[int] = set()

    def positive(self, labels: Tensor) -> Tensor:
        signed = labels.long()
        wrong = labels[(signed != labels) | (signed.abs() > 1)]
        if len(wrong):
            raise ValueError(f"label {wrong[0].item():g} is out of range: binary labels must be 0/1 or -1/+1")
        self._negatives |= {value for value in (-1, 0) if (signed == value).any()}
        if len(self._negatives) > 1:
            raise ValueError("the labels hold both -1 and 0, so one is out of range: use 0/1 or -1/+1")
        return signed > 0


def class_axis(outputs: Tensor, labels: Tensor, *, guess: bool) -> int:
    """1, as torch has it, or else the last axis, as a sequence model has it."""
    if outputs.ndim < 2 or (outputs.ndim == 2 and outputs.shape[1] == 1):
        raise ValueError("cross-entropy needs two or more outputs for each example; for one, use loss='logistic'")
    if outputs.ndim == 2 or outputs.shape == labels.shape:
        return 1
    second = differ_by_unit_axes(outputs.shape[2:], labels.shape[1:])
    last = differ_by_unit_axes(outputs.shape[1:-1], labels.shape[1:])
    if second and last and guess:
        raise ValueError(
            f"outputs of shape {tuple(outputs.shape[1:])} could hold their classes on either axis: "
            "pass a loss function that says which"
        )
    return -1 if last and not second else 1


def class_labels(outputs: Tensor, labels: Tensor, binary: BinaryCoding, ignored: int) -> Tensor:
    """Class numbers, or class probabilities, for outputs that hold their classes on axis 1."""
    classes, shape = outputs.shape[1], torch.Size([len(outputs), *outputs.shape[2:]])
    if labels.shape == outputs.shape:
        if (labels < 0).any() or ((labels.sum(1) - 1).abs() > 0.01).any():
            raise ValueError("labels with one column for each class must be probabilities that sum to 1")
        return labels.to(outputs.dtype)
    if not differ_by_unit_axes(shape, labels.shape):
        raise ValueError(
            f"outputs of shape {tuple(outputs.shape[1:])} need one class number for each example, "
            f"but each label has shape {tuple(labels.shape[1:])}"
        )
    numbers = labels.reshape(shape).long()
    if labels.is_floating_point() and (numbers != labels.reshape(shape)).any():
        raise ValueError("class labels must be whole numbers; for regression, use loss='mse'")
    counted = numbers != ignored
    if classes == 2:
        numbers = numbers.masked_scatter(counted, binary.positive(numbers[counted]).long())
    wrong = numbers[counted & ((numbers < 0) | (numbers >= classes))]
    if len(wrong):
        raise ValueError(f"label {wrong[0].item()} is out of range: the model has classes 0 to {classes - 1}")
    return numbers
