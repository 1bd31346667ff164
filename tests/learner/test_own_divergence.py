"""A divergence from a user's file, against the exact solver."""

from pathlib import Path

import numpy as np
import pytest
from learning import LAKE, empirical_model, improved, random_log

import hytq
from hytq import user_code
from hytq.exact.backups import backup
from hytq.exact.solver import solve

EXAMPLE = Path(__file__).parents[2] / "examples" / "divergence.py"


def test_the_solvers_general_search_agrees_with_its_formula_for_chi_square():
    problem = 0.5, np.array([[0.2, 0.3, 0.5]]), np.array([[1.0, 0, 4]]), np.array([[0.0, 2, 1]]), 0.9, 0
    assert backup(lambda ratio: (ratio - 1) ** 2, *problem) == pytest.approx(backup("chi2", *problem), abs=1e-6)


def test_the_example_equals_the_exact_solution_of_its_data():
    data, spaces = random_log(LAKE, 300, 50)
    model = empirical_model(data, spaces)
    policy = improved(data, spaces, horizon=7, divergence=f"{EXAMPLE}:Hellinger", lam=0.5).policy
    exact = solve(model, 7, 1.0, user_code.load(f"{EXAMPLE}:phi"), 0.5)
    assert np.abs(solve(model, 7, 1.0).q - exact.q).max() > 0.1  # so ignoring the divergence would fail
    np.testing.assert_allclose([policy.q_values(np.arange(16), h) for h in range(7)], exact.q, atol=1e-4)


def test_a_run_trains_with_it_is_evaluated_and_notices_an_edit(tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(EXAMPLE.read_text())
    run = tmp_path / "run"
    settings = {"env": "FrozenLake-v1", "horizon": 10, "divergence": f"{source}:Hellinger", "lam": 1, "progress": False}
    hytq.train(run, iterations=1, **settings)
    assert "− 1·E_P[Σ_t D(P, P°)]" in str(hytq.evaluate(run, vary={}))
    source.write_text(EXAMPLE.read_text() + "# edited\n")
    with pytest.raises(hytq.InputError, match="has changed"):
        hytq.train(run, resume=True, iterations=2, progress=False)


@pytest.mark.parametrize(("name", "words"), [("phi", "must be a subclass"), ("Divergence", "must define `conjugate`")])
def test_what_is_no_divergence_is_refused(name, words):
    with pytest.raises(hytq.InputError, match=words):
        improved(*random_log(LAKE, 3, 5), horizon=1, divergence=f"{EXAMPLE}:{name}", lam=1)
