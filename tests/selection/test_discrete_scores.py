"""The kernels' scores of discrete families, against pgmpy's."""

import numpy as np
import pandas as pd
import pytest

from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.likelihoods.column_types import TypeConstraints
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.selection.scoring.score_selection import choose_score
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.knowledge import Knowledge
from tests.selection.test_search import PGMPY_SCORES


@pytest.mark.parametrize("score_name", ["bic-d", "bdeu"])
@pytest.mark.parametrize("row_count", [1001, 50_002])
def test_scores_match_pgmpy_for_small_and_large_tables_with_empty_and_large_cells(rng, score_name, row_count):
    data = pd.DataFrame(rng.choice(3, (row_count, 5), p=[0.8, 0.15, 0.05]), columns=list("abcde"))
    score = choose_score(score_name, Dataset(data), TypeConstraints())
    dag, pgmpy_score = Dag.build_saturated(score.columns), PGMPY_SCORES[score_name](data)
    with KernelPool(1) as pool:
        constraints = Constraints.from_knowledge(Knowledge(score.columns), None, score.likelihood)
        actual = CompiledScore(score, constraints, pool).compute_node_scores(dag)
    expected = [
        pgmpy_score.local_score(node, tuple(dag.get_names(parents)))
        for node, parents in zip(dag.nodes, dag.parents, strict=True)
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-10)
