"""Each remedy's rule for a perceptron, a step and a unit at a time, with none of the product's code."""

import math
from fractions import Fraction

import numpy as np
import torch


class Plain:
    """`draw(inputs, count)` gives the incoming weights of new units, and `fresh()` new weights by name."""

    def __init__(self, remedy, model, optimizer, draw=None, fresh=None, noise=None):
        self.settings, self.model, self.optimizer = remedy, model, optimizer
        self.draw, self.fresh, self.noise = draw, fresh, noise
        self.linears, self.steps, self.tasks, self.resets = list(model)[::2], 0, 0, 0
        self.initial = [weight.detach().clone() for weight in model.parameters()]
        self.lr = optimizer.param_groups[0]["lr"]
        self.units = [[{"age": 0, "f": 0.0, "u": 0.0} for _ in range(each.out_features)] for each in self.linears[:-1]]
        self.begin()

    def step(self, inputs, loss):
        self.inputs = inputs
        self.hidden = [self.model[:end](inputs).detach() for end in range(2, len(self.model), 2)]
        outputs = self.model(inputs)
        self.optimizer.zero_grad()
        (loss(outputs) + self.penalty()).backward()
        self.steps += 1
        with torch.no_grad():
            self.update()
        return outputs.detach()

    def begin(self):
        pass

    def penalty(self):
        return 0

    def update(self):
        self.optimizer.step()

    def end_task(self):
        pass

    def replace(self, chosen):
        """`chosen` has for each layer a dict from unit to the mean that the next bias takes over."""
        for layer, units in zip(self.linears[1:], chosen, strict=True):
            for unit, mean in units.items():
                layer.bias += mean * layer.weight[:, unit]
        for layer, units in zip(self.linears, chosen, strict=False):
            if units:
                layer.weight[list(units)] = self.draw(layer.in_features, len(units))
                layer.bias[list(units)] = 0
                self.forget(layer.weight, list(units))
                self.forget(layer.bias, list(units))
        for layer, units in zip(self.linears[1:], chosen, strict=True):
            for unit in units:
                layer.weight[:, unit] = 0
                self.forget(layer.weight, (slice(None), unit))
                self.resets += 1
        for layer, units, inputs in zip(self.linears, chosen, [self.inputs, *self.hidden], strict=False):
            for unit in units:
                if len(inputs) > 1 and (inputs @ layer.weight[unit] <= 0).all():
                    layer.weight[unit] *= -1

    def forget(self, weight, index):
        for key, value in self.optimizer.state[weight].items():
            if key != "step":
                value[index] = 0


class WeightDecay(Plain):
    def update(self):
        for weight in self.model.parameters():
            weight *= 1 - self.lr * self.settings.weight_decay
        self.optimizer.step()


class ShrinkPerturb(Plain):
    def update(self):
        self.optimizer.step()
        if self.settings.every and self.steps % self.settings.every == 0:
            self.shrink()

    def end_task(self):
        if not self.settings.every:
            self.shrink()

    def shrink(self):
        fresh = self.fresh()
        for name, weight in self.model.named_parameters():
            weight.data = self.settings.shrink * weight.data + self.settings.perturb * fresh[name]


class L2Init(Plain):
    def penalty(self):
        pairs = zip(self.model.parameters(), self.initial, strict=True)
        return self.settings.strength / 2 * sum(((weight - first) ** 2).sum() for weight, first in pairs)


class WeightClipping(Plain):
    def update(self):
        self.optimizer.step()
        for layer in self.linears:
            bound = self.settings.kappa / math.sqrt(layer.in_features)
            for weight in (layer.weight, layer.bias):
                weight[weight.abs() > bound] = bound * weight[weight.abs() > bound].sign()


class NormalizeProject(Plain):
    def update(self):
        self.optimizer.step()
        for layer, first in zip(self.linears, self.initial[::2], strict=True):
            if self.steps % self.settings.every == 0:
                layer.weight *= math.sqrt((first**2).sum() / (layer.weight**2).sum())


class Spectral(Plain):
    def begin(self):
        self.vectors = [self.noise(layer.weight[0]) for layer in self.linears]
        for _ in range(20):
            self.penalty()

    def penalty(self):
        total = 0
        for index, layer in enumerate(self.linears):
            left = torch.nn.functional.normalize(layer.weight.detach() @ self.vectors[index], dim=0)
            self.vectors[index] = right = torch.nn.functional.normalize(layer.weight.detach().T @ left, dim=0)
            total += ((left @ layer.weight @ right) ** 2 - 1) ** 2 + (layer.bias**2).sum() ** 2
        return self.settings.strength * total


class UPGD(Plain):
    """The paper's rule, which is its own optimiser."""

    def begin(self):
        self.utilities = [torch.zeros_like(weight) for weight in self.initial]

    def update(self):
        beta, weights = self.settings.decay, list(self.model.parameters())
        self.utilities = [beta * u + (1 - beta) * -w.grad * w for u, w in zip(self.utilities, weights, strict=True)]
        largest = max(each.max() for each in self.utilities)
        for utility, weight in zip(self.utilities, weights, strict=True):
            protection = torch.sigmoid(utility / (1 - beta**self.steps) / largest)
            move = (weight.grad + self.settings.noise * self.noise(weight)) * (1 - protection)
            weight.copy_((1 - self.lr * self.settings.weight_decay) * weight - self.lr * move)


class ResetHead(Plain):
    def end_task(self):
        fresh = self.fresh() if self.settings.to == "fresh" else None
        for name, weight in list(self.model.named_parameters())[-2:]:
            weight.data = fresh[name].clone() if fresh else torch.zeros_like(weight)
            self.forget(weight, ...)


class ReDo(Plain):
    def begin(self):
        self.batches = []

    def update(self):
        self.optimizer.step()
        self.batches.append(self.hidden)
        if self.steps % self.settings.every:
            return
        recent = []
        while self.batches and sum(len(each[0]) for each in recent) < 64:
            recent.append(self.batches.pop())
        self.batches, chosen = [], []
        for parts in zip(*recent, strict=True):
            sizes = torch.cat(parts).abs().mean(0)
            scores = sizes / (sizes.mean() + 1e-300)
            chosen.append({unit: 0 for unit, score in enumerate(scores) if score <= self.settings.threshold})
        self.replace(chosen)


class SelfNormalizedResets(Plain):
    def begin(self):
        for unit in (unit for layer in self.units for unit in layer):
            unit.update(patience=self.settings.patience, silences=[])

    def update(self):
        self.optimizer.step()
        chosen = [{} for _ in self.units]
        for values, layer, own in zip(self.hidden, self.units, chosen, strict=True):
            for index, (unit, fired) in enumerate(zip(layer, (values > 0).any(0).tolist(), strict=True)):
                unit["age"] += 0 if fired else len(values)
                if not fired and unit["age"] >= unit["patience"]:
                    own[index] = values[:, index].mean()
                if unit["age"] and (fired or index in own):
                    unit["silences"].append(unit["age"])
                    unit["age"] = 0
        self.replace(chosen)

    def end_task(self):
        self.tasks += 1
        for unit in (unit for layer in self.units for unit in layer if self.tasks % self.settings.adapt_every == 0):
            usual = np.quantile(unit["silences"] or [0], self.settings.quantile, method="inverted_cdf")
            adapted = usual if usual < unit["patience"] else 2 * unit["patience"]
            unit.update(patience=min(max(adapted, 100), 20_000), silences=[])


class ContinualBackprop(Plain):
    def begin(self):
        self.quotas = [0] * len(self.units)

    def update(self):
        self.optimizer.step()
        eta, chosen = self.settings.decay, []
        for depth, (values, layer) in enumerate(zip(self.hidden, self.units, strict=True)):
            outgoing = self.linears[depth + 1].weight.abs().mean(0).tolist()
            for unit, h, size, out in zip(
                layer, values.mean(0).tolist(), values.abs().mean(0).tolist(), outgoing, strict=True
            ):
                unit["age"] += 1
                unit["f"] = eta * unit["f"] + (1 - eta) * h
                unit["u"] = eta * unit["u"] + (1 - eta) * size * out
            mature = [index for index, unit in enumerate(layer) if unit["age"] > self.settings.maturity]
            self.quotas[depth] += Fraction(str(self.settings.replacement_rate)) * len(mature)
            mature.sort(key=lambda index: layer[index]["u"] / (1 - eta ** layer[index]["age"]))
            chosen.append({})
            while self.quotas[depth] >= 1:
                index = mature.pop(0)
                chosen[-1][index] = layer[index]["f"] / (1 - eta ** layer[index]["age"])
                layer[index].update(age=0, f=0.0, u=0.0)
                self.quotas[depth] -= 1
        self.replace([dict(sorted(each.items())) for each in chosen])


def slow_version(remedy, *arguments, **sources):
    return globals()[type(remedy).__name__](remedy, *arguments, **sources)
