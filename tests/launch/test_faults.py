"""One answer, whatever happens: more actors, other hosts, kills, cut links, full disks and strangers."""

import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from live_runs import SIMULATORS, Command, alive, fingerprint, finished, flags, free_port, ip, two_hosts, until, walk

import hytq
from hytq.runs.folder import RunFolder

SLOW = {"sleep": 0.005}  # so that a run lasts long enough to be disturbed; it changes no result


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    hytq.train(out, **walk(launch="threads"))
    return out


def start(tmp_path, *extra, prefix=(), env=None, **changes):
    arguments = ["train", "--out", tmp_path / "run", *flags(walk(env_args=SLOW, **changes)), *extra]
    return Command(tmp_path / f"{secrets.token_hex(4)}.out", *arguments, prefix=prefix, env=env)


def progress(out, iterations=1):
    goal = finished(out) + iterations
    until(lambda: finished(out) >= goal, f"iteration {goal}")


def reissued(out):
    return RunFolder(out).read_checkpoint().history[-1]["actors/tickets_reissued"]


def test_networks_repeat_bit_for_bit_across_actors_launches_and_resume(tmp_path):
    settings = {"env": "hytq/PutOption-v0", "horizon": 5, "episodes": 128, "fit_steps": 16, "exploration": 0.3}
    hytq.train(tmp_path / "one", iterations=3, launch="threads", **settings)
    hytq.train(
        tmp_path / "four",
        iterations=3,
        actors=4,
        launch="processes",
        callback=lambda report: report["iteration"] == 2,
        **settings,
    )
    hytq.train(tmp_path / "four", resume=True)
    assert fingerprint(tmp_path / "four") == fingerprint(tmp_path / "one")


def test_a_run_survives_the_death_of_each_part(tmp_path, undisturbed):
    out = tmp_path / "run"
    for victim, status in [("learner", 1), ("replay", 1), ("SIGKILL", -9), ("SIGINT", 130), ("SIGTERM", -15)]:
        (scratch := tmp_path / victim).mkdir()
        with start(tmp_path, "--resume", launch="processes", actors=2, env={"TMPDIR": str(scratch)}) as command:
            progress(out)
            everyone, done = command.descendants(), finished(out)
            if victim.startswith("SIG"):
                command.process.send_signal(signal.Signals[victim])
            else:
                command.nodes(victim)[0].kill()
            assert command.wait() == status, command.output
            if victim != "SIGKILL":
                assert "--resume" in command.output
                assert not list(scratch.iterdir())
            until(lambda: not any(map(alive, everyone)), "every process to end")  # noqa: B023
            assert finished(out) >= done
    hytq.train(out, resume=True, launch="threads")
    assert fingerprint(out) == fingerprint(undisturbed)


def test_dead_and_frozen_actors_are_replaced_and_an_error_is_tried_again(tmp_path, undisturbed):
    once = tmp_path / "happened"
    failing = ["--env-arg=fault=raise", f"--env-arg=once={once}"]
    with start(tmp_path, *failing, launch="processes", actors=2, actor_timeout=3) as command:
        progress(tmp_path / "run")
        assert once.exists() and reissued(tmp_path / "run") >= 1
        first, second = command.nodes("actor")
        first.kill()
        second.suspend()
        until(lambda: "was stuck" in command.output or command.process.poll() is not None, "a replacement")
        assert command.wait() == 0, command.output
    assert "was killed by SIGKILL; starting another" in command.output
    assert "was stuck" in command.output
    assert fingerprint(tmp_path / "run") == fingerprint(undisturbed)


def test_a_simulator_that_hangs_once_changes_nothing(tmp_path, undisturbed):
    once = tmp_path / "happened"
    settings = walk(env_args={"fault": "hang", "once": str(once)}, launch="processes", actor_timeout=3)
    hytq.train(tmp_path / "run", **settings)
    assert once.exists() and reissued(tmp_path / "run") >= 1
    assert fingerprint(tmp_path / "run") == fingerprint(undisturbed)


@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_a_program_that_crashes_starts_again_by_itself(tmp_path, undisturbed, launch):
    with start(tmp_path, launch=launch) as command:
        progress(tmp_path / "run")
        (command.nodes("replay") or command.descendants())[0].send_signal(signal.SIGSEGV)
        assert command.wait() == 0, command.output
    assert "was killed by SIGSEGV; starting again" in command.output
    assert fingerprint(tmp_path / "run") == fingerprint(undisturbed)


def test_a_crash_is_the_cause_even_if_another_node_reports_an_error_first(tmp_path, undisturbed):
    out = tmp_path / "run"
    with start(tmp_path, launch="processes") as command:
        progress(out)
        (replay,), (learner,) = command.nodes("replay"), command.nodes("learner")
        (supervisor := replay.parent()).suspend()
        (obstacle := out / "online" / "000007.npz").mkdir()  # so that the learner fails
        until(lambda: not alive(learner), "the learner's error")
        obstacle.rmdir()
        replay.send_signal(signal.SIGSEGV)
        until(lambda: not alive(replay), "the crash")
        supervisor.resume()
        assert command.wait() == 0, command.output
    assert "the replay node was killed by SIGSEGV; starting again" in command.output
    assert fingerprint(out) == fingerprint(undisturbed)


@pytest.mark.parametrize(
    ("fault", "launch", "words"),
    [
        ("segfault", "threads", "SIGSEGV, 3 times in a row"),
        ("garble", "threads", "the reward is NaN"),
        ("hang", "threads", "stuck"),
        ("crash", "processes", "exited with status 9"),
    ],
)
def test_a_simulator_that_keeps_failing_ends_the_run(tmp_path, cli, fault, launch, words):
    result = cli("train", "--out", tmp_path, *flags(walk(env_args={"fault": fault}, launch=launch, actor_timeout=3)))
    assert result.status == 1
    assert words in result.err.splitlines()[-1]


def test_remote_actors_come_and_go_and_need_the_token(tmp_path, undisturbed, cli):
    out, port, token = tmp_path / "run", free_port(), {"HYTQ_TOKEN": "sesame"}
    token |= {"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""}  # which the nodes must not use
    address = f"127.0.0.1:{port}"
    early = Command(tmp_path / "early", "actor", address, env=token)
    with early, start(tmp_path, port=port, actors=0, env=token) as head:
        progress(out)
        early.process.kill()
        cli("train", "--out", out, "--resume").assert_refused("in use")
        cli("train", "--out", tmp_path / "other", *flags(walk(port=port))).assert_refused(f"port {port}")
        with Command(tmp_path / "wrong", "actor", address, env={"HYTQ_TOKEN": "guess"}) as wrong:
            assert wrong.wait() == 2
            assert "another token" in wrong.output and "serving" not in wrong.output
        until(lambda: "waiting for" in head.output, "the head to say what it waits for")
        status = cli("status", out, "--json").json
        assert (status["running"], status["limit"], status["queue"] > 0) == (True, "actors", True)
        with Command(tmp_path / "late", "actor", address, "--actors", 2, env=token) as late:
            assert head.wait() == 0, head.output
            assert late.wait() == 0, late.output
    assert f"serving {address}" in late.output
    assert all(f"an actor on {socket.gethostname()} has {what}" in head.output for what in ("joined", "left"))
    assert socket.gethostname() in cli("status", out).out
    assert fingerprint(out) == fingerprint(undisturbed)


def test_an_actor_gives_up_on_a_run_that_never_answers(cli, monkeypatch):
    monkeypatch.setenv("HYTQ_TOKEN", "sesame")
    result = cli("actor", f"127.0.0.1:{free_port()}", "--patience", 1)
    assert (result.status, "unreachable" in result.err) == (1, True)


# It holds 1,000 idle connections, and opens gRPC's conversation in the clear and through TLS with no certificate.
STRANGER = """
import contextlib, resource, socket, ssl, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
idle = [socket.create_connection(("192.0.2.1", 7000)) for _ in range(1000)]
heard = b""
for wrap in (lambda link: link, ssl._create_unverified_context().wrap_socket):
    with contextlib.suppress(OSError):
        link = wrap(socket.create_connection(("192.0.2.1", 7000), 5))
        link.sendall(b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n")
        heard += link.recv(100)
print("an answer" if len(heard) > 7 else "no answer", flush=True)  # a TLS alert has 7 bytes
sys.stdin.read()
"""


def test_a_cut_link_and_a_stranger_on_another_host_only_delay_the_run(tmp_path, undisturbed):
    out = tmp_path / "run"
    with (
        two_hosts() as (here, there),
        start(tmp_path, "--env-arg=sleep=0.012", port=7000, actors=0, prefix=("ip", "netns", "exec", here)) as head,
    ):
        until((out / "token").exists, "the token")
        joining = ["actor", "192.0.2.1:7000", "--actors", 2, "--token-file", out / "token"]
        with Command(tmp_path / "actors", *joining, prefix=("ip", "netns", "exec", there)) as actors:
            progress(out)
            stranger = subprocess.Popen(
                ["ip", "netns", "exec", there, sys.executable, "-c", STRANGER],
                stdout=subprocess.PIPE,
                stdin=subprocess.PIPE,
            )
            assert stranger.stdout.readline().strip() == b"no answer"
            ip("-n", there, "link", "set", "wire", "down")
            time.sleep(5)
            assert finished(out) < 8
            ip("-n", there, "link", "set", "wire", "up")
            assert head.wait() == 0, head.output
            assert actors.wait() == 0, actors.output
            stranger.communicate()
    assert fingerprint(out) == fingerprint(undisturbed)


def test_a_run_that_failed_at_once_is_mended_in_place_and_a_full_disk_loses_nothing(tmp_path, undisturbed, cli):
    out = tmp_path / "run"
    with pytest.raises(hytq.RunError, match=r"OverflowError: the boiler burst \(toys.py, line \d+\)"):
        hytq.train(out, **walk(env_args={"fault": "raise"}))
    hytq.train(out, **walk(iterations=3))
    (out / ".checkpoint.npz.partial").symlink_to("/dev/full")  # writing to it fails as a full disk does
    result = cli("train", "--out", out, "--resume", "--iterations", 8)
    assert (result.status, "checkpoint.npz: No space left on device" in result.err) == (1, True)
    assert finished(out) == 3
    hytq.train(out, resume=True)
    assert fingerprint(out) == fingerprint(undisturbed)


@pytest.mark.parametrize("name", ["config.json", "checkpoint.npz", "online/000002.npz"])
def test_a_damaged_file_is_named_and_nothing_is_lost(tmp_path, undisturbed, cli, name):
    out = shutil.copytree(undisturbed, tmp_path / "run")
    whole = (out / name).read_bytes()
    (out / name).write_bytes(whole[: len(whole) // 2])
    cli("train", "--out", out, "--resume", "--iterations", 9).assert_refused(name, "damaged")
    (out / name).write_bytes(whole)
    assert (finished(out), fingerprint(out)) == (8, fingerprint(undisturbed))


def test_resume_refuses_another_problem(tmp_path, undisturbed, cli):
    edited = tmp_path / "toys.py"
    edited.write_text(SIMULATORS.read_text().replace("0.8", "0.7"))
    assert (
        cli("data", "collect", "--env", f"{SIMULATORS}:Walk", "--horizon", 8, "--out", tmp_path / "log.npz").status == 0
    )
    changes = {"--lam=3": "--lam", "--seed=1": "--seed", "--iterations=2": "finished 8"}
    changes |= {f"--env={edited}:Walk": "has changed", f"--data={tmp_path / 'log.npz'}": "--data"}
    for change, words in changes.items():
        cli("train", "--out", undisturbed, "--resume", change).assert_refused(words)
    cli("train", "--out", undisturbed, *flags(walk())).assert_refused("holds another run")
    assert "has finished" in cli("train", "--out", undisturbed, "--resume", *flags(walk())).err


def test_a_slow_actors_tickets_go_to_the_others_with_the_same_bits(tmp_path, undisturbed):
    out, port, token = tmp_path / "run", free_port(), {"HYTQ_TOKEN": "sesame"}
    slow = Command(tmp_path / "slow", "actor", f"127.0.0.1:{port}", env=token | {"WALK_SLEEP": "0.1"})
    with slow, start(tmp_path, "--env-arg=sleep=0.008", port=port, actors=1, env=token) as head:
        assert head.wait() == 0, head.output
    assert "lags, so the others take on its work" in head.output and reissued(out) >= 1
    assert fingerprint(out) == fingerprint(undisturbed)
