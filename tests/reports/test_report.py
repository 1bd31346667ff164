import base64
import csv
import io
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
from bowl import bowl_run
from gymnasium.spaces import Discrete
from matplotlib.figure import Figure
from matplotlib.image import imread
from written_runs import cartpole_run, cliff_run, resolved, write_run

import hytq
from hytq.config.plan import plan_of
from hytq.evaluation.comparison import Entry
from hytq.evaluation.scoring import Score
from hytq.evaluation.stress import Point
from hytq.evaluation.verdict import MaxLoss, recommend
from hytq.reports.figures import Figures
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.spaces import Spaces
from hytq.transitions import Transitions


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def drawn(request, monkeypatch):
    """The axes of every saved plot, by title or else by labels. Only a test that takes `rendered` pays for pixels."""
    found, save = {}, Figure.savefig

    def keep(figure, *arguments, **options):
        found.update({axes.get_title() or (axes.get_xlabel(), axes.get_ylabel()): axes for axes in figure.axes})
        if "rendered" in request.fixturenames:
            save(figure, *arguments, **options | {"dpi": 40})

    monkeypatch.setattr(Figure, "savefig", keep)
    return found


@pytest.fixture
def rendered():
    pass


def rows_at(steps):
    zeros = np.zeros(len(steps), np.int32)
    return Transitions.of(
        np.float32(zeros[:, None]), zeros, zeros, np.float32(zeros[:, None]), zeros, zeros, steps, zeros
    )


def test_the_report_shows_the_cliffs_gap(cli, tmp_path, drawn, rendered):
    plain = cliff_run(tmp_path / "plain")
    robust = cliff_run(tmp_path / "robust", "kl", 30, offline=rows_at([0, 0, 0, 1]))
    folder = RunFolder(robust)
    for iteration in range(2):
        folder.write_online(iteration, rows_at([0, 2, 2]))
    folder.write_history([{"iteration": k, "return/training": -50.0 / k} for k in (1, 2)])
    folder.write_checkpoint(Checkpoint(2, {}, []))
    out = tmp_path / "out"
    result = cli("report", plain, robust, "--vary", "noise=0.005,0.1,0.3", "--out", out / "cliff.html", "--json").json
    assert result["recommended"] == "robust"

    expected = [[-13, -14.5, -45.8, -123.8], [-15, -15.2, -20.7, -43.2]]
    with (out / "cliff.csv").open() as file:
        assert [float(row["mean"]) for row in csv.DictReader(file)] == pytest.approx(np.ravel(expected), abs=0.05)
    for line, returns in zip(drawn["noise", "mean return"].lines, expected, strict=False):
        assert line.get_xydata() == pytest.approx(np.column_stack([[0, 0.005, 0.1, 0.3], returns]), abs=0.05)
    assert drawn["nominal return", "worst point"].collections[-1].get_offsets()[0].tolist() == pytest.approx(
        [-15, -43.2], abs=0.05
    )
    assert drawn["return while exploring"].lines[0].get_ydata().tolist() == [-50, -25]
    assert [drawn[source].lines[1].get_ydata()[:4].tolist() for source in ("offline", "online")] == [
        [3, 1, 0, 0],
        [2, 0, 4, 0],
    ]

    page = Page(out / "cliff.html")
    assert {"-123.8", "-43.17"} <= set(page.texts)
    embedded = {base64.b64decode(link.removeprefix("data:image/png;base64,"), validate=True) for link in page.links}
    pictures = "closed-loop", "shift", "trade-off", "learning", "rows"
    assert embedded == {(out / f"cliff-{name}.png").read_bytes() for name in pictures}
    assert all(imread(io.BytesIO(png)).std() > 0 for png in embedded)


def test_the_learning_curve_is_the_greedy_return_against_steps_with_a_band_over_seeds(drawn):
    def run(steps, returns):
        history = [{"steps/simulator": x, "return/greedy": y} for x, y in zip(steps, returns, strict=True)]
        return SimpleNamespace(history=history, config=SimpleNamespace(only_searches=False))

    Figures([Entry("seeds", [run([100, 300], [0, 20]), run([100, 200, 300], [4, 30, 30])])]).learning()
    axes = drawn["greedy return"]
    assert axes.get_xlabel() == "steps of the simulator"
    assert axes.lines[0].get_xydata().tolist() == [[100, 2], [200, 20], [300, 25]]
    band = set(map(tuple, axes.collections[0].get_paths()[0].vertices))
    assert band == {(100, 0), (100, 4), (200, 10), (200, 30), (300, 20), (300, 30)}


def test_names_stay_text(cli, tmp_path, drawn, rendered):
    names = ["<script>alert(1)", "=SUM(A1)", "_$\\oops{$ {{ 7 }}", '@a,"b"']
    runs = [cliff_run(tmp_path / name, "kl", 30) for name in names]
    assert cli("report", *runs, "--vary", "noise=0.1", "--out", tmp_path / "out").status == 0
    page = Page(tmp_path / "out" / "report.html")
    assert "script" not in page.tags
    assert set(names) <= set(page.texts)
    assert [text.get_text() for text in drawn["noise", "mean return"].figure.legends[0].get_texts()] == names
    with (tmp_path / "out" / "report.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["policy"] for row in rows[::2]] == [names[0], f"'{names[1]}", names[2], f"'{names[3]}"]
    assert rows[0]["mean"] == "-15.0"


def test_a_grid_and_settings_that_are_not_numbers(cli, tmp_path, drawn):
    run = cliff_run(tmp_path)
    result = cli("report", run, "--vary", "noise=0,0.1", "--vary", "is_slippery=false,true", "--grid", "--json").json
    means = np.reshape([point["mean"] for point in result["policies"][0]["points"]], (2, 2))
    line = drawn["is_slippery, averaged over the grid", "mean return"].lines[0]
    assert line.get_ydata() == pytest.approx(means.mean(axis=0))
    assert result["report"] == str(run / "report.html")


def test_a_run_with_no_simulator_gets_its_curves_and_its_actions_by_name(cli, tmp_path, drawn):
    policy = hytq.load_policy(cliff_run(tmp_path / "cliff"))
    policy = replace(policy, spaces=replace(policy.spaces, action_names=("up", "<right>", "down", "left")))
    states = np.float32([[36], [24], [25], [26]])  # the shortest path goes up once, and then right
    log = Transitions.of(states, np.int32([0, 0, 0, 3]), [0] * 4, states, *[[False] * 4] * 2, range(4), [True] * 4)
    history = [{"iteration": 1, "coverage/largest_ratio": 3.0}]
    result = cli("report", write_run(tmp_path / "logged", policy, history, log, algo="rpq", gamma=0.9))
    assert "no stress test" in result.err
    page = Page(tmp_path / "logged" / "report.html")
    assert len(page.links) == 2
    assert "up 75.0% 25.0% <right> 0.0% 75.0% down 0.0% 0.0% left 25.0% 0.0%" in " ".join(filter(None, page.texts))


def test_bad_input_is_refused(cli, tmp_path):
    cliff = cliff_run(tmp_path / "cliff")
    cli("report", cliff, tmp_path / "missing").assert_refused("missing", "not a run folder")
    cli("report", cliff, cartpole_run(tmp_path / "pole")).assert_refused("pole", "the policy is for")
    cli("report", cliff, "--max-loss", "little").assert_refused("--max-loss")
    cli("report", cliff, "--out", cliff / "policy.npz").assert_refused("--out")


def test_a_family_of_two_gets_a_heat_map_with_the_trained_range(tmp_path, drawn):
    ranges = {"a": (0.25, 0.5), "b": (0.0, 1.0)}
    runs = [bowl_run(tmp_path / "nominal", 1), bowl_run(tmp_path / "family", uncertain=ranges, tail=0.1)]
    result = hytq.report(runs, vary={"a": "0:1:5", "b": [1, 0, 0.5]}, grid=True, episodes=2, out=tmp_path)
    axes = drawn["family: worst -0.6975"]
    expected = (np.linspace(0, 1, 5) - 0.3) ** 2 + (np.array([[0], [0.5], [1]]) - 0.7) ** 2 + 0.26 - 1
    assert axes.images[0].get_array().data == pytest.approx(expected)
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[0, 0]], [[1, 1]]]  # nominal, and worst
    assert axes.patches[0].get_bbox().extents.tolist() == [1, -0.5, 2, 2.5]
    assert not drawn["nominal: worst 0"].patches and (tmp_path / "report-map.png").exists()
    assert drawn["a, averaged over the grid", "mean return"].patches[0].get_x() == 0.25
    assert "--tail 1" in result["notes"][-1]


def test_a_searched_family_shows_each_point(tmp_path, drawn):
    run = bowl_run(tmp_path, uncertain={"gears": (1, 2), **dict.fromkeys("abc", (0.0, 1.0))}, tail=0.5)
    (policy,) = hytq.report(run, vary={"gears": "1:2:2", **dict.fromkeys("abc", "0:1:2")}, episodes=2)["policies"]
    marks = drawn["gears", "mean return"].lines[0].get_xydata().tolist()
    assert sorted(marks) == sorted([point["settings"]["gears"], point["mean"]] for point in policy["points"])


def trained(algo="hytq", perturb=0.0, **settings):
    config = resolved(Spaces(Discrete(2), Discrete(2)), horizon=1, **settings)
    return SimpleNamespace(
        config=config.updated(algo=algo),
        plan=plan_of(config),
        family={},
        perturb=perturb,
        policy=SimpleNamespace(breaks_ties=False),
    )


def entry(name, nominal, shifted, **settings):
    """`shifted` holds for each seed an exact mean, or the episodes' returns."""
    run = trained(**{"divergence": "none" if name == "baseline" else "kl", **settings})

    def exact(mean):
        return Score(np.zeros(2), exact_mean=mean)

    scores = [[exact(nominal), Score(seed) if np.ndim(seed) else exact(seed)] for seed in shifted]
    return Entry(name, [run] * len(scores), [Point({}, None), Point({"wind": 2}, None)], scores)


def verdict(*entries, max_loss=None):
    return recommend(entries, MaxLoss.parse(max_loss))


@pytest.mark.parametrize(
    ("max_loss", "expected"), [(None, "timid"), ("5", "timid"), ("4.9", "bold"), ("10%", "bold"), ("5%", None)]
)
def test_the_best_worst_point_within_the_loss_is_recommended(max_loss, expected):
    entries = [entry("baseline", -10, [-90, -91]), entry("bold", -11, [-50, -51]), entry("timid", -15, [-20, -21])]
    found = verdict(*entries, max_loss=max_loss)
    assert (found.choice and found.choice.name) == expected
    assert any("timid has the best worst point" in line for line in found.lines) == (expected != "timid")


def test_a_gain_within_the_noise_of_seeds_is_not_recommended():
    # Each mean of three has variance 1/3, so the margin is t(4 degrees, 95%)·√(2/3) = 2.132·0.8165 = 1.741.
    baseline = entry("baseline", 5, [0, 1, 2])
    assert verdict(baseline, entry("kl", 5, [1.75, 2.75, 3.75])).choice.name == "kl"
    found = verdict(baseline, entry("kl", 5, [1.73, 2.73, 3.73]))
    assert found.choice is None
    assert found.lines[0].startswith("No robust setting beats the baseline beyond the noise")
    assert verdict(baseline, entry("kl", 5, [1.75, 2.75, 3.75]), entry("other", 5, [0, 0, 0])).choice is None
    assert verdict(entry("baseline", 5, [1, 1]), entry("same", 5, [1, 1])).choice is None
    assert baseline.rows[1]["high"] == pytest.approx(1 + 4.303 / 3**0.5, abs=1e-3)


def test_a_run_that_was_only_perturbed_is_a_robust_setting():
    found = verdict(entry("baseline", 5, [1, 1]), entry("default", 5, [2, 2], divergence="none", perturb=1.0))
    assert (found.baseline.name, found.choice.name) == ("baseline", "default")
    assert "in --perturb alone" in found.lines[1]


def test_prorl_is_a_rival_and_never_the_baseline():
    prorl = replace(entry("prorl", 5, [9, 9]), runs=[trained("prorl", gamma=0.9)] * 2)
    found = verdict(entry("baseline", 5, [1, 1]), entry("kl", 5, [2, 2]), prorl)
    assert (found.baseline.name, found.choice.name) == ("baseline", "prorl")


def test_episodes_are_compared_in_pairs():
    luck = np.random.default_rng(0).normal(0, 10, 100)
    baseline = entry("baseline", 5, [luck])
    assert verdict(baseline, entry("kl", 5, [luck + 0.5])).choice.name == "kl"
    found = verdict(baseline, entry("kl", 5, [luck[::-1] + 0.5]))
    assert found.choice is None
    assert "one seed" in found.lines[-1]


def test_a_gain_is_credited_only_by_the_run_that_lacks_that_part():
    baseline, both = entry("baseline", 5, [1, 1]), entry("both", 5, [10, 10], slip=0.4)
    slip, kl = entry("slip", 5, [9, 9], divergence="none", slip=0.4), entry("kl", 5, [2, 2])
    assert verdict(baseline, slip).lines[1] == "It differs from baseline in --slip alone, so the gain is owed to that."
    assert "No run tells what its --slip earns" in verdict(baseline, both, slip).lines[1]
    owed = verdict(baseline, both, slip, kl).lines[1]
    assert "Its --divergence earns 1, by comparison with slip." in owed
    assert "Its --slip earns 8, by comparison with kl." in owed
