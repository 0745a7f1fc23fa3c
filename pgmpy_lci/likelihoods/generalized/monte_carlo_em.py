"""Monte Carlo EM, for missing values that have an observed descendant.

Each such row is copied several times. An iteration makes one Gibbs sweep over the copies, and refits the nodes to them.
The estimate is the mean of the last iterates, once they no longer drift.

References
----------
Wei and Tanner (1990), A Monte Carlo implementation of the EM algorithm and the poor man's data augmentation algorithms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.node_model import NodeModel
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.likelihoods.generalized.incomplete_rows import AugmentedRows, find_coupled_rows
from pgmpy_lci.likelihoods.generalized.node_fitting import Criterion, fit_models, select_models
from pgmpy_lci.likelihoods.generalized.rows import ValueRows
from pgmpy_lci.structure.dag import Dag

_MAX_COPIES = 40
# The drift between the halves of a window, in complete-data standard errors: on average, and of any one parameter.
_DRIFT_TOLERANCE, _MAX_SINGLE_DRIFT = 0.1, 0.3


class Schedule(NamedTuple):
    stacked_row_count: int = 5_000  # the rows with missing values are copied until there are about this many
    selection_sweeps: Sequence[int] = (0, 4, 8)  # the iterations before each selection of the distributions
    min_window: int = 16  # iterations that are averaged
    max_window: int = 512
    min_completions: int = 48  # of each row in a window, for a Monte Carlo error of a fifth of a standard error
    must_converge: bool = True  # if False, the mean of the last window is the estimate even if it drifts


def run_monte_carlo_em(
    dag: Dag,
    rows: ValueRows,
    fixed_models: Mapping[int, NodeModel],
    candidates: Mapping[int, Sequence[NodeModel]],
    criterion: Criterion,
    rng: np.random.Generator,
    schedule: Schedule,
) -> tuple[NetworkModel, int]:
    """Select and fit a model from the ``candidates`` of each other node. Return the network and the iteration count."""
    design, is_coupled = next(iter(candidates.values()))[0].family.design, find_coupled_rows(dag, rows)
    values, weights = rows.take(is_coupled)
    copy_count = int(np.clip(schedule.stacked_row_count // len(weights), 1, _MAX_COPIES))
    stacked_rows = ValueRows(np.tile(values, copy_count), np.tile(weights / copy_count, copy_count))
    augmented_rows = AugmentedRows(dag, design, rows.take(~is_coupled), stacked_rows, rng)

    def build_network(models: Sequence[NodeModel]) -> NetworkModel:
        model_by_node = {**fixed_models, **dict(zip(candidates, models, strict=True))}
        return NetworkModel(dag, design, [model_by_node[v] for v in range(len(dag.nodes))])

    def run_iterations(models: list[NodeModel], count: int) -> tuple[list[NodeModel], list[list[FloatArray]]]:
        iterates = []
        for _ in range(count):
            augmented_rows.run_sweep(build_network(models), rng)
            models = fit_models(models, augmented_rows.sum_over_chunks, is_approximate=True)
            iterates.append([model.parameters for model in models])
            progress_bar.update()
        return models, iterates

    with progress.create_bar("Monte Carlo EM") as progress_bar:
        # Before the first selection, the smallest candidates impute the missing values.
        models = [min(models, key=lambda model: model.size) for models in candidates.values()]
        if schedule.selection_sweeps[0]:
            models = fit_models(models, augmented_rows.sum_over_chunks, is_approximate=True)
        for sweep_count in schedule.selection_sweeps:
            run_iterations(models, sweep_count)
            models = select_models([*candidates.values()], augmented_rows.sum_over_chunks, criterion)
        window = max(schedule.min_window, schedule.min_completions // copy_count)
        iteration_count = sum(schedule.selection_sweeps)
        while True:
            models, iterates = run_iterations(models, window)
            traces, iteration_count = list(map(np.array, zip(*iterates, strict=True))), iteration_count + window
            drifting_nodes = [
                model.family.node for model, trace in zip(models, traces, strict=True) if _is_drifting(model, trace)
            ]
            window *= 2
            if not drifting_nodes or (window > schedule.max_window and not schedule.must_converge):
                fits = fit_models(models, augmented_rows.sum_over_chunks)  # for their information
                models = [replace(fit, parameters=trace.mean(axis=0)) for fit, trace in zip(fits, traces, strict=True)]
                return build_network(models), iteration_count
            if window > schedule.max_window:
                raise EstimationError(
                    f"Monte Carlo EM did not converge in {iteration_count} steps, at "
                    f"{format_names(dag.get_names(drifting_nodes))}. Too few rows observe these variables together "
                    "with their parents, or they are linear functions of their parents.",
                    "Remove some of their parents.",
                )


def _is_drifting(model: NodeModel, trace: FloatArray) -> bool:
    """Return True if the halves of ``trace``, of shape (iterations, parameters), differ by more than noise would.

    Under a linear trend, the squared difference of their means is 12 times the variance within a half.
    """
    variances = np.asarray((model.covariance_factor**2).sum(axis=1))
    standardized_trace = trace[:, variances > 0] / np.sqrt(variances[variances > 0])
    first_half, second_half = np.array_split(standardized_trace, 2)
    squared_differences = np.square(first_half.mean(axis=0) - second_half.mean(axis=0))
    noise_variances = (first_half.var(axis=0) + second_half.var(axis=0)) / 2
    excess = squared_differences - 2 * noise_variances - _DRIFT_TOLERANCE**2
    return bool(excess.sum() > 0 or (squared_differences > 9 * noise_variances + _MAX_SINGLE_DRIFT**2).any())
