"""The complete-data degrees of freedom of statsmodels' models for grouped rows, whose ``df_resid`` counts rows.

References
----------
Satterthwaite (1946), An approximate distribution of estimates of variance components.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse

from pgmpy_lci._types import FloatArray


def compute_gee_df(model: Any) -> int:
    """Return the group count of a ``GEE``, minus the number of design columns that are constant within every group."""
    is_between = np.all([(design == design[0]).all(axis=0) for design in model.exog_li], axis=0)
    return max(model.num_group - max(int(is_between.sum()), 1), 1)


def compute_satterthwaite_df(result: Any) -> FloatArray:
    """Return Satterthwaite's degrees of freedom for each fixed effect of a ``MixedLM`` result.

    They are 2v² / Var(v), where v is the estimated variance of the effect. Var(v) comes from the delta method and the
    expected REML information, which unlike the observed one is positive semidefinite where a component is 0.

    In units of the residual variance, a group has the covariance V = I + Z G Zᵀ, and G is linear in the variance
    ratios. The last variance parameter is the logarithm of the residual variance.
    """
    model = result.model
    ratios = np.asarray(result.params)[model.k_fe :]
    ratio_count, effect_count = len(ratios), model.k_fe
    # Sums over the groups, with W = V⁻¹ and Vⱼ the derivative of V by ratio j.
    precision = np.zeros((effect_count, effect_count))  # Xᵀ W X
    first_products = np.zeros((ratio_count, *precision.shape))  # Xᵀ W Vⱼ W X
    second_products = np.zeros((ratio_count, *first_products.shape))  # Xᵀ W Vⱼ W Vₖ W X
    first_traces, second_traces = np.zeros(ratio_count), np.zeros((ratio_count, ratio_count))  # of W Vⱼ and W Vⱼ W Vₖ
    for fixed_design, random_design, derivatives in _iter_groups(model):
        random_covariance = np.tensordot(ratios, derivatives, 1)
        gram, cross_products = random_design.T @ random_design, random_design.T @ fixed_design
        solution = np.linalg.solve(np.eye(len(gram)) + gram @ random_covariance, np.hstack([gram, cross_products]))
        weighted_gram, weighted_products = np.hsplit(solution, [len(gram)])  # Zᵀ W Z and Zᵀ W X
        precision += fixed_design.T @ fixed_design - cross_products.T @ random_covariance @ weighted_products
        gram_terms, product_terms = derivatives @ weighted_gram, derivatives @ weighted_products
        first_products += weighted_products.T @ product_terms
        second_products += (product_terms.mT @ weighted_gram)[:, None] @ product_terms
        first_traces += np.trace(gram_terms, axis1=1, axis2=2)
        second_traces += np.einsum("jab,kba->jk", gram_terms, gram_terms)

    covariance = _compute_pseudoinverse(precision)
    projections = covariance @ first_products
    information = np.empty((ratio_count + 1, ratio_count + 1))  # twice the expected information
    information[:-1, :-1] = second_traces - 2 * np.einsum("ab,jkba->jk", covariance, second_products)
    information[:-1, :-1] += np.einsum("jab,kba->jk", projections, projections)
    information[-1, :-1] = information[:-1, -1] = first_traces - np.trace(projections, axis1=1, axis2=2)
    information[-1, -1] = model.n_totobs - effect_count
    variances = covariance.diagonal()
    gradients = np.vstack([np.einsum("jab,ba->ja", projections, covariance), variances])
    with np.errstate(invalid="ignore"):  # a design column of zeros has variance 0 here, and no standard error
        return variances**2 / (gradients * (_compute_pseudoinverse(information) @ gradients)).sum(axis=0)


def _iter_groups(model: Any) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """Yield X and Z of each group, and the derivative of its G by each ratio: (ratios, Z columns, Z columns)."""
    rows, columns = np.tril_indices(model.k_re)
    for group_index, fixed_design in enumerate(model.exog_li):
        blocks = [matrices[group_index] for matrices in model.exog_vc.mats]
        component_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        if model.k_re:
            blocks.insert(0, model.exog_re_li[group_index])
        random_design = np.hstack([block.toarray() if issparse(block) else block for block in blocks])
        column_count = random_design.shape[1]
        derivatives = np.zeros((len(rows) + model.k_vc, column_count, column_count))
        derivatives[np.arange(len(rows)), rows, columns] = derivatives[np.arange(len(rows)), columns, rows] = 1
        component_columns = np.arange(model.k_re, column_count)
        derivatives[len(rows) + component_indices, component_columns, component_columns] = 1
        yield fixed_design, random_design, derivatives


def _compute_pseudoinverse(matrix: FloatArray) -> FloatArray:
    """Return a generalized inverse of the positive semidefinite ``matrix``, whose rank does not depend on the units."""
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf))
    return np.linalg.pinv(matrix / scales / scales[:, None], hermitian=True) / scales / scales[:, None]
