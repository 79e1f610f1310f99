import gymnasium
import numpy as np
import pytest
import torch
from pandas import read_csv
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC
from stable_baselines3.common.logger import configure
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import trainability as tr

OFF_POLICY = {"learning_starts": 16, "batch_size": 16, "buffer_size": 200}
AGENTS = {
    PPO: ("CartPole-v1", {"n_steps": 16, "batch_size": 16, "n_epochs": 2}),
    A2C: ("Pendulum-v1", {"n_steps": 8}),
    DQN: ("CartPole-v1", OFF_POLICY),
    SAC: ("Pendulum-v1", OFF_POLICY),
    DDPG: ("Pendulum-v1", OFF_POLICY),
}


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = nn.Sequential(nn.Linear(space.shape[0], 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU())

    def forward(self, observations):
        return self.layers(observations)


def agent(kind, shared=False, **options):
    environment, usual = AGENTS[kind]
    policy = {"net_arch": [16], "activation_fn": nn.ReLU}
    policy |= {"features_extractor_class": Extractor, "share_features_extractor": True} if shared else {}
    return kind("MlpPolicy", environment, seed=0, device="cpu", policy_kwargs=policy, **usual | options)


def kill(layer, units):
    nn.init.constant_(layer.bias[:units], -1000)


@pytest.mark.parametrize("kind", AGENTS)
def test_each_part_is_logged_and_the_run_is_unchanged(kind, tmp_path):
    measured, callback = agent(kind), tr.callbacks.StableBaselines(every=24, steps=5, repeats=2)
    measured.set_logger(configure(str(tmp_path), ["csv", "log"]))
    measured.learn(48, callback)
    parts = ["critic"] if kind is DQN else ["actor", "critic"]
    assert [(each.step, each.part) for each in callback.results] == [(at, part) for at in (24, 48) for part in parts]
    log = read_csv(tmp_path / "progress.csv")
    for part in parts:
        assert log[f"plasticity/{part}/verdict"].count() == 2
        assert any(name.startswith(f"plasticity/{part}/layers/") for name in log)
    torch.testing.assert_close(measured.policy.state_dict(), agent(kind).learn(48).policy.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "dead"), [(PPO, "mlp_extractor.policy_net.0"), (SAC, "actor.latent_pi.0")])
def test_a_dead_actor_is_told_from_its_healthy_critic(kind, dead):
    model = agent(kind, learning_rate=0.01)
    kill(model.policy.get_submodule(dead), 16)
    observations = np.random.default_rng(0).normal(size=(24, *model.observation_space.shape))
    model.learn(0, callback := tr.callbacks.StableBaselines(data=observations, steps=400))
    actor, critic = callback.results
    assert (actor.plasticity.verdict, actor.diagnosis["active_fraction"]) == ("lost", 0)
    assert critic.plasticity.verdict != "lost" and critic.diagnosis["active_fraction"] > 0.5


@pytest.mark.parametrize(("kind", "online", "layer"), [(DQN, "q_net", "q_net.0"), (SAC, "critic", "qf1.0")])
def test_a_reset_reaches_the_target_network(kind, online, layer):
    model = agent(kind, learning_rate=0.0, tau=0.0)
    own, target = (model.policy.get_submodule(f"{name}.{layer}") for name in (online, f"{online}_target"))
    kill(own, 4), kill(target, 4)
    model.learn(32, tr.callbacks.StableBaselines(tr.remedies.ReDo(every=2, threshold=0)))
    assert own.bias.min() > -10
    assert torch.equal(own.weight, target.weight) and torch.equal(own.bias, target.bias)


def test_a_unit_that_actor_and_critic_both_read_is_left_alone():
    model = agent(SAC, shared=True, learning_rate=0.0, tau=0.0)
    layers = model.actor.features_extractor.layers
    kill(layers[0], 2), kill(layers[2], 2)
    model.learn(32, callback := tr.callbacks.StableBaselines(tr.remedies.ReDo(every=2, threshold=0)))
    assert layers[0].bias.min() > -10 and layers[2].bias[:2].max() == -1000
    assert any("layers.2" in name for name in callback.attached["actor"].left_alone)
    assert torch.equal(layers[0].bias, model.critic_target.features_extractor.layers[0].bias)


@pytest.mark.parametrize("kind", [PPO, DQN, SAC])
def test_the_remedy_is_saved_and_loaded_with_the_agent(kind, tmp_path):
    remedy = tr.remedies.L2Init(0.1)
    model = agent(kind).learn(32, first := tr.callbacks.StableBaselines(remedy))
    model.save(tmp_path / "agent")
    loaded = kind.load(tmp_path / "agent", model.get_env(), "cpu")
    loaded.learn(32, second := tr.callbacks.StableBaselines(remedy), reset_num_timesteps=False)
    for name, before in first.attached.items():
        assert second.attached[name].steps > before.steps > 0
        torch.testing.assert_close(second.attached[name].state_dict()["state"], before.state_dict()["state"])


def test_a_task_that_has_ended_is_acted_on_at_the_next_rollout():
    model, callback = agent(PPO, learning_rate=0.0), tr.callbacks.StableBaselines(tr.remedies.ShrinkPerturb(0.5, 0))
    before = model.policy.value_net.weight.clone()
    callback.end_task()
    assert model.learn(32, callback).policy.value_net.weight.equal(before / 2)


def test_the_copies_of_a_part_have_the_runs_remedy():
    observations, losses = np.random.default_rng(0).normal(size=(24, 4)), []
    for remedy in None, tr.remedies.ReDo(every=2):
        model = agent(PPO, learning_rate=0.01)
        kill(model.policy.mlp_extractor.policy_net[0], 16)
        model.learn(16, callback := tr.callbacks.StableBaselines(remedy, observations, steps=150, repeats=1))
        losses.append(callback.results[0].plasticity.loss.mean)
    assert losses[1] < 0.8 * losses[0]


class Pictures(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Dict(
        picture=gymnasium.spaces.Box(0, 255, (36, 36, 1), np.uint8), room=gymnasium.spaces.Discrete(3), seed=0
    )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def test_observations_may_be_a_dict_with_a_picture():
    policy = {"net_arch": [8], "features_extractor_kwargs": {"cnn_output_dim": 8}}
    model = PPO("MultiInputPolicy", Pictures(), n_steps=16, batch_size=16, n_epochs=2, policy_kwargs=policy, seed=0)
    callback = tr.callbacks.StableBaselines(tr.remedies.ReDo(every=1), every=16, steps=2, repeats=1)
    model.learn(16, callback)
    assert [len(each.diagnosis.layers) for each in callback.results] == [5, 5]
    assert len(callback.attached["model"].units) == 6


def test_what_cannot_be_followed_is_refused():
    with pytest.raises(ValueError, match="use_sde"):
        agent(SAC, use_sde=True).learn(1, tr.callbacks.StableBaselines(tr.remedies.ReDo()))
    with pytest.raises(ValueError, match="takes no loss"):
        agent(DQN).learn(1, tr.callbacks.StableBaselines(loss="mse", every=5))
