"""Fill the cache of compiled kernels, by running each of them once on a small dataset."""

import networkx as nx
import numpy as np
import pandas as pd

from pgmpy_lci.loading import adapt
from pgmpy_lci.selection.consensus import build_consensus
from pgmpy_lci.selection.scoring.local_score import score_families
from pgmpy_lci.selection.search import LCISearch, TOCISearch


def compile_kernels() -> bool:
    """Compile each kernel that is not cached. Return False if no cache directory is writable."""
    gaussian_data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 4)))
    mixed_data = gaussian_data.assign(discrete=["a", "b"] * 10)
    for data in (gaussian_data, mixed_data):
        for search_class in (LCISearch, TOCISearch):
            for exact_limit in (None, 0):
                search_class(exact_limit=exact_limit).fit(data)
    LCISearch("bic-glm", exact_limit=0).fit(mixed_data)
    build_consensus(pd.DataFrame({"source": [0], "target": [1], "strength": [1.0], "direction": [1.0]}))
    adapt(nx.path_graph(7)).transitive_completion()
    return score_families.stats.cache_path is not None  # type: ignore[attr-defined]
