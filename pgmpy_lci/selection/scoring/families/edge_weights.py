"""A score that is the sum of the weights of a node's incoming edges."""

from pgmpy_lci._types import FloatArray
from pgmpy_lci.jit.compiler import jit_callback
from pgmpy_lci.jit.structs import Struct
from pgmpy_lci.selection.scoring.local_score import Scorer

# For each pair of nodes in a family. It breaks ties toward fewer edges and, within one skeleton, fewer v-structures.
_PAIR_PENALTY = 1e-6


class EdgeWeights(Struct):
    weights: FloatArray  # (children, parents)


@jit_callback
def score_edge_weights(scorer: Scorer, data: EdgeWeights, family_size: int) -> float:
    weights, score = data.weights[scorer.family[family_size - 1]], -_PAIR_PENALTY * family_size * (family_size - 1) / 2
    for u in scorer.family[: family_size - 1]:
        score += weights[u]
    return score
