"""``ConditionalGaussianNetwork``: tables for discrete variables, and additive regressions for continuous ones."""

from typing import Any, ClassVar

from pgmpy_lci._types import DataType
from pgmpy_lci.cpds.conditional_gaussian import ConditionalGaussianCPD
from pgmpy_lci.cpds.protocol import CPD
from pgmpy_lci.cpds.table import TableCPD
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import LCIError
from pgmpy_lci.estimators.mixed import LCIMixedMLE
from pgmpy_lci.inference.engine import InferenceEngine
from pgmpy_lci.likelihoods.mixed.distribution import ConditionalGaussian
from pgmpy_lci.networks.base import MixedNetwork
from pgmpy_lci.networks.prediction import predict_absent_columns


class ConditionalGaussianNetwork(MixedNetwork):
    """A Bayesian network on discrete and continuous variables, built like pgmpy's ``LinearGaussianBayesianNetwork``.

    A discrete variable has a ``TabularCPD``, and only discrete parents. A continuous variable has a
    :class:`ConditionalGaussianCPD`. The CPDs determine the variable types. For a network without CPDs, the types are
    inferred from the data. The default estimator is :class:`LCIMixedMLE`.

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> model = lci.ConditionalGaussianNetwork([("target", "petal width (cm)")]).fit(iris)
    >>> print(model.get_cpds("petal width (cm)"))
    P(petal width (cm) | target) = N(1.199 + target[0: -0.9533, 1: 0.1267, 2: 0.8267]; 0.2026)
    >>> model.predict(iris.iloc[[0, 149], :4])["target"].tolist()
    [0, 2]
    """

    network_data_type: ClassVar[DataType] = "mixed"
    estimator_class: ClassVar[type] = LCIMixedMLE

    def log_likelihood(self, data: Any) -> float:
        """Return the total log-likelihood of the observed values in ``data``."""
        self.check_model()
        return ConditionalGaussian.from_network(self).score_dataset(Dataset(data, list(self)))

    def predict(self, data: Any) -> Any:
        """Predict the variables that have no column in ``data`` from each row's observed values.

        Continuous variables get their conditional means, and discrete variables get their most probable joint state.
        The result has the index of ``data``.
        """
        self.check_model()
        return predict_absent_columns(data, self.get_dtypes(), ConditionalGaussian.from_network(self).impute_missing)

    def build_engine(self) -> InferenceEngine:
        return InferenceEngine(self.build_model(), ConditionalGaussian.from_network(self))

    def check_cpd_class(self, cpd: CPD) -> None:
        if not isinstance(cpd, TableCPD | ConditionalGaussianCPD):
            raise LCIError(
                f"The CPD of {cpd.variable!r} must be a TabularCPD or a ConditionalGaussianCPD, not a "
                f"{type(cpd).__name__}. Use a GeneralizedLinearNetwork."
            )
