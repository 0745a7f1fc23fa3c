"""The early stopping criterion of the poset annealer."""

from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits

import pgmpy_lci as lci
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.selection.association import compute_association
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.posets import annealing
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.score_selection import choose_score
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.knowledge import Knowledge
from tests.selection.test_closed_forms import build_closed_form_scorer

# Two chains that the local search returns for 24 pixels of digits. With the given seed, only replicas that start from
# the chain agree after the first short run, at a local maximum 39.4 or 44.9 below BEST_KNOWN_BIC.
CHAIN_CASES = [
    ([[5], [6, 11, 18], [12, 14, 19], [16], [1, 7, 8, 20], [3, 4, 10, 15, 21, 22], [9, 17], [0, 2, 13, 23]], 1),
    ([[10], [9, 16, 19, 22], [6], [1, 15, 18], [4, 5, 11, 12], [0, 2, 7, 13, 21, 23], [17], [3, 8, 14, 20]], 22),
]
BEST_KNOWN_BIC = -124919.24


@pytest.mark.slow
@pytest.mark.parametrize(("layers", "seed"), CHAIN_CASES)
def test_agreement_among_replicas_of_one_chain_does_not_stop_the_search(layers, seed):
    data = load_digits(as_frame=True).data[[f"pixel_{row}_{column}" for row in range(1, 7) for column in range(2, 6)]]
    score = choose_score("bic-g", Dataset(data), TypeConstraints(), reject_collinear=True)
    constraints = Constraints.from_knowledge(
        Knowledge.from_expert_knowledge(None, score.columns), None, score.likelihood
    )
    start_dags = [constraints.find_smallest_poset(), Dag.from_layers(score.columns, layers)]
    with KernelPool(-1) as pool:
        compiled_score = CompiledScore(score, constraints, pool)
        nearest_nodes = compute_association(compiled_score).nearest_nodes
        parents = annealing.anneal_poset(compiled_score, nearest_nodes, start_dags, 1.0, np.random.default_rng(seed))
    edges = [(parent, child) for child, parent_indices in enumerate(parents) for parent in parent_indices]
    assert build_closed_form_scorer(data)(edges) > BEST_KNOWN_BIC - 5


@pytest.mark.parametrize("seed", range(3))
def test_annealing_stops_early_at_proved_optimum_on_easy_data(monkeypatch, seed):
    data, anneal_population = load_diabetes(as_frame=True).frame, Mock()
    monkeypatch.setattr(annealing, "anneal_population", anneal_population)
    exact_search = lci.LCISearch("bic-g").fit(data)
    annealed_search = lci.LCISearch("bic-g", exact_limit=0, random_state=seed).fit(data)
    anneal_population.assert_not_called()
    assert exact_search.is_optimal_
    assert annealed_search.score_ == pytest.approx(exact_search.score_, abs=1e-5)
