"""The callback for stable-baselines3."""

import copy
import math
from collections import OrderedDict, deque
from functools import partial
from typing import Any

import torch
from gymnasium.vector.utils import batch_space
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import nn

from trainability.callbacks.monitor import Monitor
from trainability.numerics.problem.tensors import concatenated, map_tensors, tensors

OBSERVATIONS = 512
"""How many of the agent's own observations are measured on, if no data is given."""
_ON_POLICY = {
    "actor": "pi_features_extractor mlp_extractor.policy_net action_net",
    "critic": "vf_features_extractor mlp_extractor.value_net value_net",
}
CHAINS = {
    PPO: _ON_POLICY,
    A2C: _ON_POLICY,
    DQN: {"critic": "q_net.features_extractor q_net.q_net"},
    SAC: {"actor": "actor.features_extractor actor.latent_pi actor.mu", "critic": ""},
    TD3: {"actor": "actor.features_extractor actor.mu", "critic": ""},
}
"""The modules of a policy that each part runs in turn. A critic with none takes actions too, and runs as it is."""


class StableBaselines(Monitor, BaseCallback):
    """For `model.learn(callback=...)` of PPO, A2C, DQN, SAC, TD3 or DDPG. A step is one of the environment's.

    The actor and the critic are measured separately, on random targets, each against its part of a new policy. DQN's
    Q-network is a critic. `data` is an array of observations, or a dict of arrays. With only `every`, it is a sample
    of the agent's recent ones. What a remedy resets, it resets in the target networks too. It resets no unit of a
    shared feature extractor that the other optimiser's network reads.
    """

    def _on_training_start(self) -> None:
        self._release()  # The library does not say when a run fails.
        agent, policy = self.model, self.model.policy
        self._chains = next((chains for kind, chains in CHAINS.items() if isinstance(agent, kind)), {})
        if not self._chains:
            raise TypeError(f"this callback knows PPO, A2C, DQN, SAC, TD3 and DDPG, but not {type(agent).__name__}")
        if self._loss or self._fresh or self._inputs is not None or "reference" in self._options:
            raise ValueError("an agent's callback takes no loss, reference, inputs or fresh: it makes its own")
        self._seen: deque[Any] = deque(maxlen=math.ceil(OBSERVATIONS / agent.n_envs))
        if self._remedy:
            if agent.use_sde and self._remedy.reads:
                raise ValueError("units cannot be reset with use_sde=True, whose exploration reads them too")
            self._attach_remedy(policy, _with_actions(policy, self._tensors(_sample(agent.observation_space, 8))))
        self._begin(self.num_timesteps)

    def _attach_remedy(self, policy: Any, inputs: tuple[Any, Any]) -> None:
        children = dict(policy.named_children())
        targets = {name.removesuffix("_target"): each for name, each in children.items() if name.endswith("_target")}
        # To a trace, a target network would look like a head that the inputs did not run.
        online = {name: each for name, each in children.items() if not name.endswith("_target")}
        model = nn.ModuleDict(online) if targets else policy
        for part in ("actor", "critic") if "critic" in children else ("model",):
            self._attach(part, model, self._optimizer(part), partial(_all_outputs, *inputs))
            for name, target in targets.items():
                self.attached[part].mirror(children[name], target)

    def _on_rollout_start(self) -> None:
        self._before_training()

    def _on_step(self) -> bool:
        # Neighbouring observations are much alike, so the sample is spread over the whole interval.
        if self._measures and self._data is None and self.n_calls % max(self._every // OBSERVATIONS, 1) == 0:
            self._seen.append(self._tensors(self.locals["new_obs"]))
        self._advance(self.num_timesteps)
        return True

    def _on_training_end(self) -> None:
        self._end(self.num_timesteps)

    def _tensors(self, observations: Any) -> Any:
        return map_tensors(torch.clone, self.model.policy.obs_to_tensor(observations)[0])

    def _optimizer(self, part: str) -> Any:
        return getattr(self.model.policy, part, self.model.policy).optimizer

    def _record(self, step: int) -> None:
        agent, policy = self.model, self.model.policy
        if self._data is not None:
            given = map_tensors(lambda each: each.numpy(force=True), self._data)
            scaler = agent.get_vec_normalize_env()
            observations = self._tensors(scaler.normalize_obs(given) if scaler else given)
        elif self._seen:
            observations = concatenated(list(self._seen))
        else:
            return
        spaces = policy.observation_space, policy.action_space
        new = partial(agent.policy_class, *spaces, agent.lr_schedule, **agent.policy_kwargs)
        prepared = preprocess_obs(observations, policy.observation_space, policy.normalize_images)
        for name, chain in self._chains.items():
            inputs = prepared if chain else _with_actions(policy, observations)
            options = {"reference": lambda chain=chain: _part(new(), chain), "lr": agent.lr_schedule(1)}
            part, optimizer = _part(policy, chain), self._optimizer(name)
            for key, value in self._measure(step, name, part, optimizer, (inputs, None), **options).items():
                # The printed table cuts long names short, and fails if two are then alike.
                self.logger.record(key, value, exclude=("stdout", "log") if "/layers/" in key else None)
        self.logger.dump(step)


def _part(policy: Any, chain: str) -> nn.Module:
    modules = OrderedDict((path.replace(".", "_"), policy.get_submodule(path)) for path in chain.split())
    return nn.Sequential(modules) if modules else policy.critic


def _sample(space: Any, count: int) -> Any:
    """From a copy, which leaves the space's own generator alone."""
    spaces = batch_space(copy.deepcopy(space), count)
    spaces.seed(0)
    return spaces.sample()


def _with_actions(policy: Any, observations: Any) -> tuple[Any, Any]:
    """The inputs of a critic that takes actions, if the policy has one."""
    if not hasattr(policy, "critic"):
        return observations, None
    first = next(iter(tensors(observations)))
    actions = policy.scale_action(_sample(policy.action_space, len(first)))
    return observations, torch.as_tensor(actions, dtype=torch.float32, device=first.device).flatten(1)


def _all_outputs(observations: Any, actions: Any, policy: Any) -> Any:
    """Run every network that reads a trained unit, as training does, but with no draw of an action."""
    if hasattr(policy, "q_net"):
        return policy.q_net(observations)
    if hasattr(policy, "critic"):
        actor = getattr(policy.actor, "get_action_dist_params", policy.actor)
        return actor(observations), policy.critic(observations, actions)
    features = policy.extract_features(observations)
    for_actor, for_critic = (features, features) if policy.share_features_extractor else features
    body = policy.mlp_extractor
    return policy.action_net(body.forward_actor(for_actor)), policy.value_net(body.forward_critic(for_critic))
