"""``GeneralizedLinearNetwork``: any variable may have any parents, and skewed variables may be transformed."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

from pgmpy_lci._types import DataType, Node
from pgmpy_lci.cpds.asinh import check_scales
from pgmpy_lci.data.dataset import Dataset, get_column_names
from pgmpy_lci.estimators.generalized import LCIGeneralizedMLE
from pgmpy_lci.inference.prediction import impute_missing, score_dataset
from pgmpy_lci.networks.base import MixedNetwork
from pgmpy_lci.networks.prediction import predict_absent_columns


class GeneralizedLinearNetwork(MixedNetwork):
    """A Bayesian network of generalized linear models, in which any variable may have any parents.

    A discrete variable has a :class:`LogisticCPD`, an :class:`OrdinalCPD`, or with discrete parents a ``TabularCPD``.
    A continuous variable has a :class:`ConditionalGaussianCPD`, a :class:`StratifiedGaussianCPD` or a
    :class:`HurdleCPD`. The default estimator is :class:`LCIGeneralizedMLE`.
    Every method takes and returns original units.

    Attributes
    ----------
    transforms : dict
        Maps a continuous variable to its scale c. Its CPD and those of its children then describe asinh(x / c).

    Examples
    --------
    >>> import pgmpy_lci as lci
    >>> from sklearn.datasets import load_breast_cancer
    >>> data = load_breast_cancer(as_frame=True).frame.rename(columns={"mean area": "area", "target": "benign"})
    >>> model = lci.GeneralizedLinearNetwork([("area", "benign")]).fit(data)
    >>> list(model.transforms), type(model.get_cpds("benign")).__name__
    (['area'], 'LogisticCPD')
    >>> model.simulate(5, do={"area": 2000}, seed=0)["benign"].tolist()
    [0, 0, 0, 0, 0]
    """

    network_data_type: ClassVar[DataType] = "generalized"
    estimator_class: ClassVar[type] = LCIGeneralizedMLE

    def __init__(
        self,
        ebunch: Iterable[tuple[Node, Node]] | None = None,
        latents: set[Node] | None = None,
        exposures: set[Node] | None = None,
        outcomes: set[Node] | None = None,
        roles: dict[str, Iterable[Node]] | None = None,
        *,
        transforms: Mapping[Node, float] | None = None,
    ) -> None:
        super().__init__(ebunch, latents, exposures, outcomes, roles)
        self.transforms = dict(transforms or {})

    def remove_nodes_from(self, nodes: Iterable[Node]) -> None:
        """Remove variables, their CPDs and their transforms, and average them out of their children's CPDs.

        A child loses its CPD if that has no such form: a logit or a hurdle without a continuous parent, or a
        stratified regression without its stratifier. The result is not the marginal distribution: refit it to data.
        """
        super().remove_nodes_from(nodes)
        self.transforms = {node: scale for node, scale in self.transforms.items() if node in self}

    def clear(self) -> None:
        """Remove all variables, edges, CPDs and transforms."""
        super().clear()
        self.transforms = {}

    def check_model(self) -> bool:
        """Return ``True`` if the CPDs and transforms define a joint distribution, and raise ``LCIError`` otherwise."""
        super().check_model()
        check_scales("transforms", self.transforms, self.nodes - self.states.keys())
        return True

    def copy(self) -> Self:
        """Return an independent copy of the graph, its roles, its CPDs and its transforms."""
        network = super().copy()
        network.transforms = dict(self.transforms)
        return network

    def log_likelihood(self, data: Any) -> float:
        """Return the total log-likelihood of the observed values in ``data``, in original units.

        It is exact, except in a row with a missing hurdle, a missing continuous parent of a discrete variable or of a
        hurdle, or very many joint states of missing parents. Such a row is integrated by quasi-Monte Carlo.
        """
        return score_dataset(self.build_model(), Dataset(data, list(self)))

    def predict(self, data: Any) -> Any:
        """Predict the variables that have no column in ``data`` from each row's observed values.

        Each continuous variable gets its conditional mean, and each discrete one its most probable state. The result
        has the index of ``data``.
        """
        impute_absent = partial(impute_missing, self.build_model(), ignored_nodes=set(get_column_names(data)))
        return predict_absent_columns(data, self.get_dtypes(), impute_absent)

    def get_transforms(self) -> Mapping[Node, float]:
        return self.transforms

    def set_parameters(self, estimator: Any) -> None:
        super().set_parameters(estimator)
        self.transforms = estimator.transforms_
