"""DQN balances CartPole, whose observations are rotated and offset anew for each task. It needs gymnasium."""

import copy
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from common import RETURN, options, report
from scipy.stats import ortho_group
from torch import Tensor, nn

import trainability as tr

DISCOUNT, BATCH, FRAMES_PER_UPDATE, FRAMES_PER_TARGET = 0.95, 64, 2, 100
SPREAD = np.array([0.5, 0.5, 0.1, 0.5])  # Roughly that of each observation.
FULL = {"runs": 7, "train_tasks": 30, "checkpoint_every": 6, "train_lr": 0.01, "frames": 3000}
FULL |= {"train_batch_size": BATCH, "epochs": 20}  # For the outcome on the held-out values.
QUICK = {"frames": 200, "epochs": 2}
Shift = Callable[[np.ndarray], np.ndarray]


def make_model() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))


def shift(*seed: int) -> Shift:
    random = np.random.default_rng(seed)
    rotation, offset = ortho_group.rvs(4, random_state=random), random.normal(scale=3, size=4)
    return lambda states: (states / SPREAD @ rotation + offset).astype(np.float32)


def cart_pole(shifted: Shift) -> gym.Env:
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), shifted, gym.spaces.Box(-np.inf, np.inf, (4,)))


def training_task(run: int, index: int) -> gym.Env:
    return cart_pole(shift(np.random.randint(2**31)))  # The study seeds each call.


def dqn(model: nn.Module, optimizer: torch.optim.Optimizer, env: gym.Env, frames: int) -> dict[str, float]:
    """Learns one task from an empty replay buffer. Its score is the reward per episode over the last half."""
    random = np.random.default_rng(np.random.randint(2**31))
    before, after = np.empty((2, frames, 4), np.float32)
    actions, (rewards, goes_on), ends = np.empty(frames, np.int64), np.empty((2, frames), np.float32), np.zeros(frames)
    target, state = copy.deepcopy(model), env.reset(seed=int(random.integers(2**31)))[0]
    for frame in range(frames):
        with torch.no_grad():
            explores = random.random() < max(0.05, 1 - 4 * frame / frames)
            action = int(random.integers(2) if explores else model(torch.from_numpy(state)).argmax())
        after[frame], rewards[frame], fell, timed_out, _ = env.step(action)
        before[frame], actions[frame], goes_on[frame], ends[frame] = state, action, not fell, fell or timed_out
        state = env.reset()[0] if ends[frame] else after[frame]
        if frame % FRAMES_PER_TARGET == 0:
            target.load_state_dict(model.state_dict())
        if frame >= BATCH and frame % FRAMES_PER_UPDATE == 0:
            rows = random.integers(frame + 1, size=BATCH)
            with torch.no_grad():
                later = target(torch.from_numpy(after[rows])).amax(1).numpy()
            wanted = torch.from_numpy(rewards[rows] + DISCOUNT * goes_on[rows] * later)
            values = model(torch.from_numpy(before[rows])).gather(1, torch.from_numpy(actions[rows, None]))
            optimizer.zero_grad()
            nn.functional.mse_loss(values[:, 0], wanted).backward()
            optimizer.step()
    return {"reward": rewards[frames // 2 :].sum() / max(ends[frames // 2 :].sum(), 1)}


def action_values() -> tuple[np.ndarray, np.ndarray]:
    """Random states, and the discounted return of holding each action until the pole falls."""
    env, states = gym.make("CartPole-v1").unwrapped, np.random.default_rng(0).uniform(-2, 2, (512, 4)) * SPREAD
    values = np.zeros((len(states), 2), np.float32)
    for row, action in np.ndindex(values.shape):
        env.reset(seed=0)
        env.state, weight, fell = states[row], 1.0, False
        while not fell:
            _, reward, fell, _, _ = env.step(action)
            values[row, action] += weight * reward
            weight *= DISCOUNT
    return states, values


STATES, VALUES = action_values()


def held_out(run: int, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Diagnostics need labels that are the same for every checkpoint, which DQN's own targets are not."""
    return shift(run, index)(STATES), VALUES


def dqn_return(model: nn.Module, *held_out_task: Tensor, run: int, index: int, frames: int, lr_of_dqn: float) -> float:
    """The outcome that matters here: a copy of the checkpoint runs DQN under the held-out task's shift."""
    model = copy.deepcopy(model)
    return dqn(model, torch.optim.Adam(model.parameters(), lr_of_dqn), cart_pole(shift(run, index)), frames)["reward"]


if __name__ == "__main__":
    settings = options("dqn", FULL, QUICK)
    frames = settings.pop("frames")
    train, metric = partial(dqn, frames=frames), partial(dqn_return, frames=frames, lr_of_dqn=settings["train_lr"])
    results = tr.study(make_model, training_task, held_out, "mse", train=train, metrics={RETURN: metric}, **settings)
    report(results, RETURN, sign=1)
