"""Take nearly independent samples from one Markov chain, at an interval that follows its measured autocorrelation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray


class Thinning(NamedTuple):
    interval: int  # the initial number of steps between retained samples
    max_interval: int
    max_correlation: float  # between consecutive retained samples; above it, the interval is doubled
    min_step_count: int  # needed to estimate the chain's autocorrelation

    def sample[Sample](
        self, run_step: Callable[[], FloatArray], get_state: Callable[[], Sample], count: int
    ) -> list[Sample]:
        """Return ``count`` states. ``run_step`` advances the chain, and returns the statistics to monitor."""
        interval, samples, trace = self.interval, list[Sample](), list[FloatArray]()
        with progress.create_bar("Data augmentation") as progress_bar:
            while True:
                while len(samples) < count or len(trace) < self.min_step_count:
                    for _ in range(interval):
                        trace.append(run_step())
                        progress_bar.update()
                    samples.append(get_state())
                correlation = _compute_max_autocorrelation(np.array(trace)) ** interval
                if correlation <= self.max_correlation or interval >= self.max_interval:
                    return samples[-count:]
                samples, interval = samples[1::2], min(2 * interval, self.max_interval)


def _compute_max_autocorrelation(trace: FloatArray) -> float:
    """Return the largest lag-1 autocorrelation of the nonconstant columns of ``trace``, of shape (steps, columns)."""
    nonconstant_trace = trace[:, np.ptp(trace, axis=0) > 0]
    centered_trace = nonconstant_trace - nonconstant_trace.mean(axis=0)
    centered_trace /= np.linalg.norm(centered_trace, axis=0)
    return float((centered_trace[1:] * centered_trace[:-1]).sum(axis=0).max(initial=0))
