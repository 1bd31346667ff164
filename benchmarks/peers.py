"""Trains one peer and writes its policy as ONNX. It runs in the peers' own environment, without hytq.

    python peers.py NAME ENV STEPS SEED OUT.onnx [LOG.npz]

The log holds the arguments of d3rlpy's MDPDataset.
"""

import runpy
import sys
from collections.abc import Callable

import gymnasium
import numpy as np
import torch


class OneConvolution(torch.nn.Sequential):
    """hytq's cnn for a 10 × 10 image, less its normalisation."""

    features_dim = 128

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        nn = torch.nn
        super().__init__(nn.Conv2d(space.shape[2], 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 64, 128), nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.permute(0, 3, 1, 2))


ZOO = {  # RL Zoo's settings, where it has any
    ("dqn", "CartPole-v1"): {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    ("dqn", "make"): {  # MinAtar's own baseline, but with Adam, and a gradient step every fourth step
        "learning_rate": 2.5e-4,
        "buffer_size": 100_000,
        "learning_starts": 5000,
        "target_update_interval": 1000,
        "exploration_final_eps": 0.05,
        "policy_kwargs": {"net_arch": [], "features_extractor_class": OneConvolution},
    },
    ("sac", "Pendulum-v1"): {"learning_rate": 1e-3},
    **{("sac", body): {"learning_starts": 10_000} for body in ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Ant-v5")},
}


class Acting(torch.nn.Module):
    """A peer's own way from observations to actions, as a module that can be exported."""

    def __init__(self, network: torch.nn.Module, act: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.network = network
        self.forward = act


def online(name: str, env: gymnasium.Env, key: str, steps: int, seed: int) -> Acting:
    """Stable-Baselines3's DQN, or SBX's SAC."""
    from sbx import SAC
    from stable_baselines3 import DQN

    model = {"dqn": DQN, "sac": SAC}[name]("MlpPolicy", env, seed=seed, **ZOO[name, key])
    model.learn(steps)
    if name == "dqn":
        return Acting(model.policy, lambda x: model.q_net(x).argmax(1))
    layers = []
    for number in range(3):  # two hidden layers, and the mean
        dense = model.policy.actor_state.params["params"][f"Dense_{number}"]
        layers += [layer := torch.nn.Linear(*dense["kernel"].shape), torch.nn.ReLU()]
        layer.weight.data, layer.bias.data = (torch.tensor(np.array(dense[name]).T) for name in ("kernel", "bias"))
    actor = torch.nn.Sequential(*layers[:-1])
    reach = torch.tensor(env.action_space.high)
    return Acting(actor, lambda x: reach * torch.tanh(actor(x)))


def offline(name: str, env: gymnasium.Env, steps: int, seed: int, log: str) -> Acting:
    """d3rlpy's defaults, with the scaling of observations that TD3+BC's paper adds, and of rewards that IQL's does."""
    import d3rlpy
    from d3rlpy import algos, preprocessing

    d3rlpy.seed(seed)
    if name == "cql":
        config = algos.DiscreteCQLConfig()
    else:
        bounds = preprocessing.MinMaxActionScaler(env.action_space.low, env.action_space.high)
        config = {
            "td3bc": algos.TD3PlusBCConfig(
                action_scaler=bounds, observation_scaler=preprocessing.StandardObservationScaler()
            ),
            "iql": algos.IQLConfig(
                action_scaler=bounds, reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)
            ),
        }[name]
    model = config.create()
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    model.fit(d3rlpy.dataset.MDPDataset(**np.load(log)), n_steps=steps, n_steps_per_epoch=steps, **quiet)

    def act(x: torch.Tensor) -> torch.Tensor:
        actions = model.impl.predict_best_action(x if name != "td3bc" else config.observation_scaler.transform(x))
        return actions if name == "cql" else config.action_scaler.reverse_transform(actions)

    return Acting(model.impl.q_function if name == "cql" else model.impl.policy, act)


def main(name: str, env_id: str, steps: str, seed: str, out: str, log: str = "") -> None:
    torch.set_num_threads(1)
    file, _, key = env_id.rpartition(":")
    env = runpy.run_path(file)[key]() if file else gymnasium.make(env_id)
    acting = offline(name, env, int(steps), int(seed), log) if log else online(name, env, key, int(steps), int(seed))
    names = {"input_names": ["observation"], "output_names": ["action"]}
    batched = {"observation": {0: "batch"}, "action": {0: "batch"}}
    example = torch.zeros(2, *env.observation_space.shape)
    torch.onnx.export(acting, (example,), out, dynamic_axes=batched, dynamo=False, **names)


if __name__ == "__main__":
    main(*sys.argv[1:])
