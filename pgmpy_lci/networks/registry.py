"""The network class for each data type."""

from pgmpy_lci._types import DataType
from pgmpy_lci.networks.conditional_gaussian import ConditionalGaussianNetwork
from pgmpy_lci.networks.generalized import GeneralizedLinearNetwork
from pgmpy_lci.pgmpy_interop import PGMPY_NETWORK_CLASSES

NETWORK_CLASSES: dict[DataType, type] = PGMPY_NETWORK_CLASSES | {
    "mixed": ConditionalGaussianNetwork,
    "generalized": GeneralizedLinearNetwork,
}
