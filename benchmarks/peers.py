"""Trains one peer on CartPole-v1 and saves its Q-network. It runs in the peers' own environment, without hytq.

python peers.py dqn|cql SEED LOG OUT.npz
"""

import sys

import numpy as np
import torch


def dqn(seed: int, log: str) -> torch.nn.Module:
    """Stable-Baselines3's DQN for 50k steps, with RL Zoo's settings for CartPole-v1."""
    from stable_baselines3 import DQN

    settings = {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000}
    settings |= {"gamma": 0.99, "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128}
    settings |= {"exploration_fraction": 0.16, "exploration_final_eps": 0.04}
    model = DQN("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [256, 256]}, seed=seed, **settings)
    return model.learn(50_000).q_net


def cql(seed: int, log: str) -> torch.nn.Module:
    """d3rlpy's DiscreteCQL for 30k steps on the log, with its defaults."""
    import d3rlpy
    import h5py

    with h5py.File(log) as file:
        rows = {name: file[name][()] for name in ("observations", "actions", "rewards")}
        ends = file["episode_terminals"][()] > 0
        terminals = ends & (file["terminals"][()] > 0)
    d3rlpy.seed(seed)
    model = d3rlpy.algos.DiscreteCQLConfig().create()
    data = d3rlpy.dataset.MDPDataset(**rows, terminals=terminals, timeouts=ends & ~terminals)
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    model.fit(data, n_steps=30_000, n_steps_per_epoch=30_000, **quiet)
    return model.impl.q_function


if __name__ == "__main__":
    name, seed, log, out = sys.argv[1:]
    torch.set_num_threads(1)
    network = {"dqn": dqn, "cql": cql}[name](int(seed), log)
    # Both are two ReLU layers and a head, which is the shape of hytq's mlp, so one stress test scores all.
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)]
    arrays = [array.detach().numpy() for layer in layers for array in (layer.weight.T, layer.bias)]
    np.savez(out, **dict(zip(("w1", "b1", "w2", "b2", "head", "bias"), arrays, strict=True)))
