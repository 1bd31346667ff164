"""Trains and scores each task on seeds 0 to 4, and prints the tables of docs/benchmarks.md.

A finished run is kept in the output folder and not repeated. An unfinished one starts again, since times are of the
whole command.
"""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import body_shifts
import task_logs
import typer
from harness import HYTQ, ROOT, Failed, remembered, scalars, timed
from task_tables import report

from hytq import InputError, RunError, evaluate
from hytq.runs.folder import RunFolder


@dataclass(frozen=True)
class Train:
    log: str | None  # "public", or one of task_logs
    env: str
    flags: str  # of `hytq train`; a bare first word names a file of examples/


@dataclass(frozen=True)
class Peer:
    log: str | None
    env: str
    steps: int


def control_suite(name: str) -> str:
    return f"{ROOT}/benchmarks/control_suite.py:{name}"


CARTPOLE, PENDULUM, LOCK = "CartPole-v1", "Pendulum-v1", "hytq/CombinationLock-v0"
BREAKOUT = f"{ROOT}/examples/minatar_breakout.py:make"
SHOP, PUT, CLIFF, NONE = task_logs.SHOP, "hytq/PutOption-v0", "CliffWalking-v1", "--divergence=none"
BODIES = task_logs.BODIES
SEPSIS = "icu_sepsis:Sepsis/ICU-Sepsis-v2"
CONTROL_SUITE = ("walker_run", "cheetah_run", "finger_turn_hard")
HUMANOID = "Humanoid-v5"
DOUBLE_PENDULUM = "InvertedDoublePendulum-v5"
INVENTORY = "or_gym_inventory:or_gym_inventory/InvManagementLostSales-v0"
SHIFTS = {CARTPOLE: None, SHOP: {"demand": [7]}, PUT: {"p_up": [0.6, 0.7, 0.8]}, CLIFF: {"noise": [0.1, 0.3]}}
SHIFTS |= {DOUBLE_PENDULUM: {"observation_noise": [0.01]}, INVENTORY: {"dist_param.mu": [14]}}
PACKAGES = {BREAKOUT: "minatar", INVENTORY: "or_gym_inventory", SEPSIS: "icu_sepsis"}
PACKAGES |= {control_suite(name): "dm_control" for name in CONTROL_SUITE}
# A trajectory log hardly tells the lock's two good states apart, so the actors must explore more, and for longer.
THIN_LOG = "--lam=1 --fit-steps=64 --offline-share=0.5 --iterations=60 --no-overlap --episodes=250 --exploration=0.3"
TASKS = {
    "cartpole": Train("public", CARTPOLE, ""),
    "cartpole-none": Train("public", CARTPOLE, NONE),
    "cartpole-slip-only": Train("public", CARTPOLE, "--perturb=0"),
    "cartpole-perturbed-only": Train("public", CARTPOLE, f"{NONE} --perturb=1"),
    "cartpole-kl": Train("public", CARTPOLE, "--divergence=kl --lam=20 --noise=0.3 --gamma=0.99"),
    "cartpole-rpq-none": Train("public", CARTPOLE, "cartpole-rpq --divergence=none"),
    "cartpole-rpq": Train("public", CARTPOLE, "cartpole-rpq"),
    "cartpole-rpq-no-slip": Train("public", CARTPOLE, "cartpole-rpq --slip=0"),
    "cartpole-prorl": Train("public", CARTPOLE, "cartpole-prorl"),
    "cartpole-dqn": Peer(None, CARTPOLE, 50_000),
    "cartpole-cql": Peer("public", CARTPOLE, 30_000),
    "shop": Train("shop", SHOP, ""),
    "shop-none": Train("shop", SHOP, NONE),
    "shop-kl": Train("shop", SHOP, "--divergence=kl --lam=7"),
    "shop-kl-fitted": Train("shop", SHOP, "--divergence=kl --lam=7 --dual=fitted"),
    "inventory": Train(None, INVENTORY, "--horizon=30 --step-budget=60000"),
    "inventory-none": Train(None, INVENTORY, f"--horizon=30 --step-budget=60000 {NONE}"),
    "double-pendulum": Train(None, DOUBLE_PENDULUM, "--step-budget=100000"),
    "double-pendulum-none": Train(None, DOUBLE_PENDULUM, f"--step-budget=100000 {NONE}"),
    "humanoid-none": Train(None, HUMANOID, f"--step-budget=300000 {NONE}"),
    **{name: Train(None, control_suite(name), f"--step-budget=200000 {NONE}") for name in CONTROL_SUITE},
    "sepsis": Train(None, SEPSIS, "--horizon=60 --step-budget=1900000"),  # about 200,000 episodes
    "lock": Train("occupancy", LOCK, "--model=latent"),
    "put": Train(None, PUT, ""),
    "put-none": Train(None, PUT, NONE),
    "cliff": Train("cliff", CLIFF, "--horizon=50 --noise=0.005"),
    "cliff-none": Train("cliff", CLIFF, f"--horizon=50 --noise=0.005 {NONE}"),
    "taxi": Train(None, "Taxi-v4", "taxi"),
    "lock-occupancy": Train("occupancy", LOCK, "lock"),
    "lock-trajectory": Train("trajectory", LOCK, f"lock {THIN_LOG}"),
    "acrobot": Train(None, "Acrobot-v1", "--step-budget=300000"),
    "lunarlander": Train(None, "LunarLander-v3", "--step-budget=500000"),
    "mountain-car": Train(None, "MountainCarContinuous-v0", "--step-budget=100000"),
    "pendulum": Train(None, PENDULUM, "--step-budget=20000"),
    "pendulum-none": Train(None, PENDULUM, f"--step-budget=20000 {NONE}"),
    "pendulum-8k-none": Train(None, PENDULUM, f"--step-budget=8000 {NONE}"),
    "pendulum-sac": Peer(None, PENDULUM, 20_000),
    "pendulum-rpq": Train("quarters", PENDULUM, "pendulum-rpq"),
    "pendulum-prorl": Train("quarters", PENDULUM, "--algo=prorl"),
    "pendulum-td3bc": Peer("quarters", PENDULUM, 30_000),
    "pendulum-iql": Peer("quarters", PENDULUM, 30_000),
    "lunarlander-continuous": Train(None, "LunarLanderContinuous-v3", "--step-budget=200000"),
    **{name: Train(None, env, "--step-budget=300000") for name, env in BODIES.items()},
    **{f"{name}-none": Train(None, env, f"--step-budget=300000 {NONE}") for name, env in BODIES.items()},
    **{f"{name}-100k-none": Train(None, env, f"--step-budget=100000 {NONE}") for name, env in BODIES.items()},
    **{f"{name}-80k": Train(None, env, "--step-budget=80000") for name, env in BODIES.items()},
    **{f"{name}-160k": Train(None, env, "--step-budget=160000") for name, env in BODIES.items()},
    **{f"{name}-160k-no-lag": Train(None, env, "--step-budget=160000 --no-overlap") for name, env in BODIES.items()},
    **{f"{name}-80k-log": Train(name, env, "--step-budget=80000") for name, env in BODIES.items()},
    **{f"{name}-log": Train(name, env, "--step-budget=300000") for name, env in BODIES.items()},
    **{f"{name}-80k-random": Train(f"random-{name}", env, "--step-budget=80000") for name, env in BODIES.items()},
    "cheetah-80k-poor": Train("poor-cheetah", BODIES["cheetah"], "--step-budget=80000"),
    **{f"{name}-sac": Peer(None, env, 300_000) for name, env in BODIES.items()},
    "breakout": Train(None, BREAKOUT, "--step-budget=420000"),
    "breakout-dqn": Peer(None, BREAKOUT, 420_000),
}
SMOKE_FLAGS, SMOKE_STEPS = ["--iterations=2", "--fit-steps=4"], 120


@dataclass(frozen=True)
class Bench:
    out: Path
    public: Path | None
    peers: Path
    smoke: bool

    def lacks(self, task: Train | Peer) -> str | None:
        if task.log == "public" and self.public is None:
            return "it needs the public CartPole log: give LOG=FILE (--log); docs/benchmarks.md says where to get it"
        if task.env in PACKAGES and not find_spec(PACKAGES[task.env]):
            return f"it needs {PACKAGES[task.env]}, which make bench installs"
        if isinstance(task, Peer) and not self.peers.exists():
            return f"it needs the peers' environment at {self.peers}: run make .peers/installed"
        return None

    def measure(self, name: str, seed: int) -> dict:
        return remembered(self.out / name / f"{seed}.json", self._measure, name, seed)

    def _measure(self, name: str, seed: int) -> dict:
        task, run = TASKS[name], self.out / name / str(seed)
        shutil.rmtree(run, ignore_errors=True)
        run.mkdir(parents=True)
        log = self.public if task.log == "public" else task.log and task_logs.made(task.log, self.out, self.smoke)
        if isinstance(task, Peer):
            policy = run / "policy.onnx"
            result = self._train_peer(task, name.rpartition("-")[2], seed, log, policy)
        else:
            policy, result = run, self._train(task, seed, log, run)
        result["scores"] = self._score(task, policy)
        (run / "offline.npz").unlink(missing_ok=True)  # a copy of the log, a gigabyte for the lock
        nominal, shifted = (result["scores"][key] for key in ("nominal", "average"))
        print(f"{name}, seed {seed}: return {nominal:.4g}, shifted {shifted}, in {result['seconds']:.0f} s", flush=True)
        return result

    def _score(self, task: Train | Peer, policy: Path) -> dict:
        if isinstance(task, Train) and task.env in (*BODIES.values(), HUMANOID):
            return body_shifts.score(policy, task.env)
        episodes = {SHOP: 2000, PUT: 2000, DOUBLE_PENDULUM: 30, SEPSIS: 50_000}.get(task.env, 100)
        if PACKAGES.get(task.env) == "dm_control":
            episodes = 30
        noise = 0.005 if task.env == CLIFF else None
        vary = SHIFTS.get(task.env, {})
        return evaluate(policy, env=task.env, vary=vary, noise=noise, episodes=2 if self.smoke else episodes)

    def _train(self, task: Train, seed: int, log: Path | None, run: Path) -> dict:
        flags = task.flags.split()
        named = flags and not flags[0].startswith("--")
        flags.insert(0, f"--config={ROOT / 'examples' / flags.pop(0)}.toml" if named else f"--env={task.env}")
        flags += [f"--data={log}"] * bool(log) + SMOKE_FLAGS * self.smoke
        result = timed([*HYTQ, "train", *flags, f"--seed={seed}", f"--out={run}"])
        series = {tag: values for tag, values in scalars(run).items() if "_by_h" not in tag}
        return result | {"lam": RunFolder(run).read_run_as_trained().config.lam, "series": series}

    def _train_peer(self, task: Peer, name: str, seed: int, log: Path | None, policy: Path) -> dict:
        steps, rows = SMOKE_STEPS if self.smoke else task.steps, policy.with_name("offline.npz")
        if log:
            task_logs.write_for_peers(log, task.env, rows)
        command = [self.peers, ROOT / "benchmarks" / "peers.py", name, task.env, steps, seed, policy]
        result = timed(command + [rows] * bool(log), OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        return result | {"series": {}}


def main(
    tasks: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(TASKS)}.")] = None,
    log: Annotated[Path | None, typer.Option(exists=True, help="The public CartPole log.")] = None,
    out: Path = ROOT / "runs" / "bench",
    peers: Path = ROOT / ".peers" / "bin" / "python",
    seeds: Annotated[int, typer.Option(min=1)] = 5,
    first_seed: Annotated[int, typer.Option(min=0, help="Tune on seeds from 100.")] = 0,
    jobs: Annotated[int, typer.Option(min=1, help="Runs at a time. Give 1 to compare times.")] = 2,
    smoke: Annotated[bool, typer.Option("--smoke", help="Tiny budgets, in OUT/smoke: does each task run?")] = False,
) -> None:
    if unknown := [name for name in tasks or [] if name not in TASKS]:
        raise typer.BadParameter(f"there is no task {unknown[0]}; the tasks are {', '.join(TASKS)}")
    bench, pending, results = Bench(out / "smoke" if smoke else out, log, peers, smoke), {}, {}
    pool = ThreadPoolExecutor(jobs)
    try:
        for name in dict.fromkeys(tasks or TASKS):
            if reason := bench.lacks(TASKS[name]):
                print(f"skipped {name}, since {reason}")
            else:
                pending[name] = [pool.submit(bench.measure, name, first_seed + number) for number in range(seeds)]
        for name, futures in pending.items():
            try:
                results[name] = [future.result() for future in futures]
            except (Failed, InputError, RunError) as error:
                print(f"{name} failed: {error}", file=sys.stderr)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C starts no further run
    if results:
        report(results, bench.out)
    if failed := [name for name in pending if name not in results]:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    typer.run(main)
