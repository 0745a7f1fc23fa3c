"""The screening of stratifiers in the approximate scores of large families."""

import numpy as np
import pandas as pd
import pytest

import pgmpy_lci as lci
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.jit.indexed_bitsets import pack_rows
from pgmpy_lci.jit.threads import KernelPool
from pgmpy_lci.selection.generalized.approximate_score import ApproximateScore
from pgmpy_lci.selection.generalized.search_rows import encode_sample
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.structure.knowledge import Knowledge


@pytest.mark.parametrize(
    ("distribution", "flag_count"), [("gaussian", 33), ("stratified", 33), ("heteroscedastic", 36), ("stratified", 36)]
)
def test_screened_score_equals_that_of_the_best_exact_fit(distribution, flag_count, rng):
    flags, x = rng.integers(2, size=(flag_count, 800)), rng.normal(size=800)
    slope, std = 1 + 3 * flags[9] * (distribution == "stratified"), 1 + flags[9] * (distribution == "heteroscedastic")
    data = pd.DataFrame(flags.T == 1).add_prefix("flag").assign(x=x, y=rng.normal(slope * x + flags[0], std))
    score = lci.LCISearch("bic-glm").resolve_score(Dataset(data))
    fitter = ApproximateScore(encode_sample(score.data, score.columns, {}), score.penalty_per_parameter, 0.0, 100)
    v = score.columns.index("y")
    parent_sets = [[], [u for u in range(len(score.columns)) if u != v]]
    with KernelPool(1) as pool:
        compiled_score = CompiledScore(fitter, score.build_constraints(Knowledge(score.columns), None), pool)
        scores = compiled_score.compute_local_scores(np.array([v, v]), pack_rows(parent_sets, len(score.columns)))
    empty_fit, fit = (max(fitter.fit_family(v, parents), key=fitter.score_fit) for parents in parent_sets)
    assert fit.name == distribution
    assert scores[1, 0] - scores[0, 0] == pytest.approx(fitter.score_fit(fit) - fitter.score_fit(empty_fit), abs=0.5)
