"""How time and memory grow with actors, iterations, data and the horizon. Run it on a quiet machine."""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import harmonic_mean, median
from timeit import timeit

import numpy as np
import psutil
import typer
from harness import HYTQ, ROOT, hytq, scalars, show, timed

from hytq.launch import ports
from hytq.runs.folder import RunFolder
from hytq.transitions import Transitions

app = typer.Typer()
SIMULATORS = ROOT / "benchmarks" / "slow_walk.py"
WALK = f"--env={SIMULATORS}:SlowWalk"
CARTPOLE = ["--env=CartPole-v1", "--divergence=kl", "--lam=20", "--noise=0.3", "--backups=0"]


def watched(run: Path, *flags: object) -> list[tuple[int, int, int]]:
    """Trains on threads. Each sample is: iterations collected, the program's resident bytes, and its peak so far."""
    command = [*HYTQ, "train", f"--out={run}", "--launch=threads", *map(str, flags)]
    launcher = psutil.Popen(command, stderr=subprocess.DEVNULL)
    samples = []
    while launcher.poll() is None:
        with suppress(psutil.Error, OSError, IndexError, KeyError):
            lines = Path(f"/proc/{launcher.children()[0].pid}/status").read_text().splitlines()
            sizes = {line.split(":")[0]: int(line.split()[1]) * 1024 for line in lines if line.startswith("Vm")}
            samples.append((len(list(run.glob("online/*.npz"))), sizes["VmRSS"], sizes["VmHWM"]))
        time.sleep(0.2)
    if launcher.returncode:
        raise SystemExit(f"training in {run} failed")
    return samples


@app.command()
def actors(counts: str = "1,2,4,8,16,64", sleep: float = 0.005, size: int = 4) -> None:
    """Collection throughput on a simulator that sleeps at each step, with a ticket of `size` episodes an actor."""
    rates = {}
    for count in map(int, counts.split(",")):
        with tempfile.TemporaryDirectory() as run:
            flags = ["--horizon=50", "--divergence=none", f"--episodes={size * count}"]
            flags += [f"--env-arg=sleep={sleep}", "--iterations=8", "--launch=processes", f"--actors={count}"]
            hytq("train", f"--out={run}", WALK, *flags)
            rates[count] = median(scalars(Path(run))["throughput/steps_per_second"][3:])
    rows = [[count, f"{rate:.0f}", f"{rate / count / rates[1]:.0%}"] for count, rate in rates.items()]
    show(["Actors", "Steps a second", "Of linear"], rows)


@app.command()
def hopper(counts: str = "16,1") -> None:
    """Hopper at 5 ms a step, with as many backups a step as in a run of 300,000. It times one whole iteration."""
    flags = [f"--env={SIMULATORS}:hopper", "--divergence=none", "--monitor=0"]
    flags += ["--step-budget=80000", "--backups=125", "--iterations=3"]
    rows = []
    for count in map(int, counts.split(",")):
        with tempfile.TemporaryDirectory() as run:
            hytq("train", f"--out={run}", *flags, f"--actors={count}")
            series = scalars(Path(run))
            with np.load(Path(run) / "policy.npz") as policy:
                digest = hashlib.sha256(b"".join(policy[name].tobytes() for name in policy)).hexdigest()
        seconds = series["time/iteration"][1]
        steps = np.diff(series["steps/simulator"])[0]
        rows.append([count, f"{steps / seconds:.0f}", f"{series['time/fit'][1] / seconds:.0%}", digest[:8]])
    show(["Actors", "Steps a second", "The learner's share of the time", "The policy's digest"], rows)


@app.command()
def pendulum(count: int = 16) -> None:
    """The whole command on Pendulum at 20 ms a step. One actor could not take less than its steps' sleep."""
    flags = [f"--env={SIMULATORS}:pendulum", "--divergence=none", "--step-budget=12000", f"--actors={count}"]
    with tempfile.TemporaryDirectory() as run:
        seconds = hytq("train", f"--out={run}", *flags)
        steps = scalars(Path(run))["steps/simulator"][-1]
        closing = RunFolder(run).read_closing()["nominal"]
    alone = 0.02 * (steps + 200 * closing["episodes"])
    row = [count, f"{seconds:.1f}", f"{alone:.0f}", f"{alone / seconds:.1f}", f"{closing['mean']:.0f}"]
    show(["Actors", "Seconds", "One actor's least seconds", "Times as quick", "Return"], [row])


@app.command()
def walker(count: int = 64, steps: int = 400_000, default_steps: int = 120_000) -> None:
    """The whole command on Walker2d at 20 ms a step, with a slot for each actor, beside one actor at the default.

    That one runs with no sleep, which changes none of its bits, and its time is the sleep that it has skipped.
    """
    cluster = [f"--env={SIMULATORS}:walker", f"--actors={count}", f"--lanes={count}"]
    rows = []
    for actors, budget, flags in ((count, steps, cluster), (1, default_steps, ["--env=Walker2d-v5"])):
        with tempfile.TemporaryDirectory() as run:
            seconds = hytq("train", f"--out={run}", "--divergence=none", f"--step-budget={budget}", *flags)
            earned = RunFolder(run).read_closing()["nominal"]["mean"]
        rows.append([actors, budget, f"{seconds if flags is cluster else 0.02 * budget:.0f}", f"{earned:.0f}"])
    show(["Actors", "Steps", "Seconds", "Return"], rows)


@app.command()
def long(steps: int = 10_000_000, family: bool = False) -> None:
    """CPU time of a long run's early and late iterations, over all its processes, and of resuming it.

    It makes one backup a round, so that work which grows with the run is not hidden by the fit.
    """
    import hytq as package

    settings = {"env": f"{SIMULATORS}:Drift", "horizon": 200, "divergence": "none", "step_budget": steps}
    settings |= {"lanes": 64, "backups": 50, "actors": 1, "monitor": 0, "select": "last", "progress": False}
    if family:
        settings["uncertain"] = {"noise": (0.0, 0.2)}
    marks = []

    def mark(report: dict[str, float]) -> bool:
        nodes = psutil.Process().children(recursive=True)
        marks.append(sum(sum(node.cpu_times()[:2]) for node in nodes))
        return report["time/share_done"] > 0.98

    with tempfile.TemporaryDirectory() as run:
        package.train(run, callback=mark, **settings)
        seconds = np.diff(marks)
        marks.clear()
        start = time.monotonic()
        resumed = []
        package.train(
            run, resume=True, progress=False, callback=lambda report: resumed.append(time.monotonic()) or mark(report)
        )
    tenth = max(1, len(seconds) // 10)
    first = seconds[:tenth].mean()
    last = seconds[-tenth:].mean()
    row = [len(seconds) + 1, *(f"{value:.2f}" for value in (first, last, last / first))]
    row += [f"{marks[0]:.1f}", f"{resumed[0] - start:.1f}"]
    show(["Iterations", "First tenth", "Last tenth", "Ratio", "Resume and one iteration, CPU", "Wall"], [row])


@app.command()
def guest(python: str) -> None:
    """A Pendulum run in process, and with its simulator in another Python."""
    rows = []
    for name, flags in (("in process", []), (python, [f"--env-python={python}"])):
        with tempfile.TemporaryDirectory() as run:
            rows.append(
                [name, f"{hytq('train', f'--out={run}', '--env=Pendulum-v1', '--step-budget=20000', *flags):.1f}"]
            )
    show(["Simulator", "Seconds"], rows)


@app.command()
def hosts(delay: int = 25) -> None:
    """Three actors in another network namespace, `delay` ms away each way; and with one that is 100 times slower.

    It needs root and `ip`. The first row has the actors on the head, with no forwarder.
    """
    sys.path.append(str(ROOT / "tests"))
    from live_runs import fingerprint, two_hosts

    flags = [WALK, "--horizon=50", "--divergence=none", "--episodes=24", "--iterations=6"]
    rows = []
    for name, late, slow in (("local", None, 0), ("remote", 0, 0), ("remote, and a slow one", 0, 1), ("far", delay, 0)):
        with tempfile.TemporaryDirectory() as run, two_hosts() as spaces, ExitStack() as actors:
            head, other = (["ip", "netns", "exec", one] for one in spaces)
            if late:
                relay = [sys.executable, ROOT / "benchmarks" / "delay.py", "7001", "192.0.2.1:7000", str(late)]
                actors.callback(subprocess.Popen([*other, *relay]).terminate)
            for count, sleep in [(3, "0.005"), *[(1, "0.5")] * slow] if late is not None else ():
                command = [*other, *HYTQ, "actor", "127.0.0.1:7001" if late else "192.0.2.1:7000", f"--actors={count}"]
                own = os.environ | {"HYTQ_TOKEN": "bench", "WALK_SLEEP": sleep}
                actors.callback(subprocess.Popen(command, env=own, stderr=subprocess.DEVNULL).terminate)
            where = ["--actors=3"] if late is None else ["--actors=0", "--port=7000"]
            timed([*head, *HYTQ, "train", f"--out={run}", *flags, *where], HYTQ_TOKEN="bench")
            rates = scalars(Path(run))["throughput/steps_per_second"][1:]
            rows.append([name, f"{harmonic_mean(rates):.0f}", fingerprint(Path(run))[:8]])
    show(["Actors", "Steps a second", "Fingerprint"], rows)


@app.command()
def transport() -> None:
    """CPU time of a ticket's rows from an actor to the learner, and the part that encrypting and decrypting take."""
    from hytq.replay import tables
    from hytq.replay.blocks import Shipment
    from hytq.replay.client import Replay
    from hytq.replay.messages import Cipher, Message

    def milliseconds(call: Callable[[], object], repeats: int = 20) -> float:
        return 1000 * timeit(call, timer=time.process_time, number=repeats) / repeats

    def measured(name: str, data: Transitions, count: int) -> list[object]:
        blocks = [block for _, block in Shipment.of(data).blocks(data, count)]
        whole = milliseconds(lambda: (replay.commit(Message("commit", ""), data, count), *replay.commits(1)))
        sealing = milliseconds(lambda: [cipher.open("", cipher.seal("", block)) for block in blocks])
        return [name, len(blocks), f"{sum(map(len, blocks)) / 1e3:,.0f}", f"{whole:.1f}", f"{sealing:.2f}"]

    with ports.reserved(None) as (port, _):
        server, replay, cipher = tables.serve(1000, port), Replay(f"localhost:{port}", "token"), Cipher("token")
        replay.send(tables.RUN, Message("run", ""))
        rows = [
            measured("1,000 steps of 4 floats, shared", episode(1000, 4, np.float32), 1),
            measured("1,000 steps of 4 floats, a table each", episode(1000, 4, np.float32), 1000),
            measured("1,000 steps of 84 × 84 bytes, shared", episode(1000, 84 * 84, np.uint8), 1),
        ]
        server.stop()
    show(["Commit", "Blocks", "kB", "Whole (ms)", "AES-GCM (ms)"], rows)


def episode(steps: int, columns: int, dtype: type) -> Transitions:
    frames, zeros = np.random.default_rng(0).integers(256, size=(steps + 1, columns)).astype(dtype), np.zeros(steps)
    return Transitions.of(frames[:-1], zeros.astype(np.int32), zeros, frames[1:], zeros, zeros, range(steps), zeros + 1)


@app.command()
def iterations() -> None:
    """Memory over 500 iterations."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        samples = watched(
            run,
            "--env=hytq/PutOption-v0",
            "--lam=3",
            "--episodes=256",
            "--fit-steps=4",
            "--width=16",
            "--iterations=500",
        )
        held = np.cumsum([sum(x.nbytes for x in RunFolder(run).read_online(k).arrays().values()) for k in range(500)])
    at = {mark: next(size for done, size, _ in samples if done >= mark) for mark in (10, 100, 200, 300, 400, 495)}
    rows = [[mark, f"{held[mark - 1] / 1e6:.1f}", f"{size / 1e6:.0f}"] for mark, size in at.items()]
    show(["Iteration", "Online data (MB)", "Resident (MB)"], rows)


@app.command()
def data() -> None:
    """An mlp iteration on CartPole, with logs of about 10⁵ and 10⁶ rows."""
    rows = []
    for episodes in (4_500, 45_000):
        with tempfile.TemporaryDirectory() as folder:
            log, run = Path(folder) / "log.npz", Path(folder) / "run"
            hytq("data", "collect", "--env=CartPole-v1", f"--episodes={episodes}", f"--out={log}")
            peak = watched(run, *CARTPOLE, f"--data={log}", "--iterations=3")[-1][2]
            offline, seconds = RunFolder(run).read_offline(), median(scalars(run)["time/iteration"][1:])
            arrays = sum(array.nbytes for array in offline.arrays().values())
            rows.append([f"{len(offline):,}", f"{seconds:.1f}", f"{peak / 1e6:.0f}", f"{1000 + 4 * arrays / 1e6:.0f}"])
    show(["Rows", "Iteration (s)", "Peak (MB)", "1 GB + 4 × arrays (MB)"], rows)


@app.command()
def frames(rows: int = 100_000, launch: str = "processes") -> None:
    """Peak memory of all of a run's processes together, with a log of 84 × 84 frames that do not compress."""
    screen = f"--env={SIMULATORS}:Screen"
    with tempfile.TemporaryDirectory() as folder:
        log, run, peak = Path(folder) / "log.npz", Path(folder) / "run", 0
        hytq("data", "collect", screen, "--horizon=100", f"--episodes={rows // 100}", f"--out={log}")
        flags = [screen, "--horizon=100", "--gamma=0.9", "--backups=2", "--episodes=4", "--iterations=2"]
        launcher = psutil.Popen([*HYTQ, "train", f"--out={run}", f"--data={log}", f"--launch={launch}", *flags])
        while launcher.poll() is None:
            with suppress(psutil.Error):  # proportional sizes count the pages that forks share once
                peak = max(peak, sum(one.memory_full_info().pss for one in [launcher, *launcher.children(True)]))
            time.sleep(0.1)
        if launcher.returncode:
            raise SystemExit("training failed")
    size = rows * 84 * 84 / 1e6
    show(
        ["Frames (MB)", "Peak (MB)", "1 GB + 2.5 × frames"],
        [[f"{x:,.0f}" for x in (size, peak / 1e6, 1000 + 2.5 * size)]],
    )


@app.command()
def horizon() -> None:
    """An mlp iteration on CartPole, with the same work a step, at two horizons."""
    rows = []
    for steps in (50, 500):
        with tempfile.TemporaryDirectory() as run:
            whole = hytq("train", f"--out={run}", *CARTPOLE, f"--horizon={steps}", "--fit-steps=32", "--iterations=3")
            rows.append([steps, f"{median(scalars(Path(run))['time/iteration'][1:]):.2f}", f"{whole:.1f}"])
    show(["Horizon", "Iteration (s)", "Whole command (s)"], rows)


if __name__ == "__main__":
    app()
