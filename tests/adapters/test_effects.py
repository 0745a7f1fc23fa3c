"""The causal effects of exposures are preserved, as verified by the truncated factorization."""

import networkx as nx
import numpy as np
import pytest
from pgmpy.causal_discovery import ExpertKnowledge

import pgmpy_lci as lci
from tests import reference_implementations as oracle
from tests.generators import (
    compute_moments,
    get_reference_path,
    make_random_dag,
    make_random_discrete_network,
    make_random_gaussian_network,
)


def compute_interventional_distribution(model, exposures, order):
    """Return the distribution of the remaining variables for each value of ``exposures``, with axes in ``order``.

    It is the product of all CPDs except those of ``exposures``.
    """
    index_by_node = {v: i for i, v in enumerate(order)}
    operands = []
    for cpd in model.cpds:
        cpt = np.ones(cpd.values.shape) if cpd.variable in exposures else cpd.values
        operands += [cpt, [index_by_node[v] for v in cpd.variables]]
    return np.einsum(*operands, range(len(order)))


def satisfies_effect_criterion(arcs, source, exposure):
    """Return True if ``exposure`` has, in ``arcs``, all of its parents in ``source`` and no descendant as a parent."""
    parents = {u for u, v in arcs if v == exposure}
    return set(source.predecessors(exposure)) <= parents and not parents & nx.descendants(source, exposure)


@pytest.mark.parametrize("keep_arrows", [False, True])
def test_completion_of_asia_preserves_effect_of_smoking(keep_arrows):
    asia = lci.load_network(get_reference_path("networks/asia.bif"))
    asia.exposures, asia.outcomes = {"smoke"}, {"dysp"}
    completion = lci.adapt(asia).transitive_completion(keep_arrows=keep_arrows)
    order = ["smoke", "dysp", *(v for v in asia if v not in ("smoke", "dysp"))]
    risks = compute_interventional_distribution(completion, {"smoke"}, order).reshape(2, 2, -1).sum(axis=2)[:, 0]
    assert risks[0] - risks[1] == pytest.approx(0.2337, abs=5e-5)
    assert (completion.exposures, completion.outcomes) == ({"smoke"}, {"dysp"})


@pytest.mark.parametrize("concentration", [1, 0.01], ids=["positive", "with zeros"])
def test_completion_preserves_discrete_effects(rng, concentration):
    for _ in range(25):
        source = make_random_discrete_network(make_random_dag(7, 0.35, rng), rng, concentration=concentration)
        source.exposures = set(rng.choice(list(source), rng.integers(1, 3)).tolist())
        completion = lci.adapt(source).transitive_completion(keep_arrows=bool(rng.integers(2)))
        assert oracle.is_transitive(completion.edges())
        for exposures in (source.exposures, {min(source.exposures)}):
            actual, expected = (
                compute_interventional_distribution(model, exposures, list(source)) for model in (completion, source)
            )
            np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_completion_preserves_gaussian_effects(rng):
    for _ in range(10):
        source = make_random_gaussian_network(make_random_dag(8, 0.3, rng), rng)
        source.exposures = {"x0"}
        models = lci.adapt(source).transitive_completion(), source
        for model in models:
            cpd = model.get_cpds("x0")
            cpd.beta, cpd.std = np.r_[3, np.zeros(len(cpd.evidence))], 0
        for actual, expected in zip(*(compute_moments(model, list(source)) for model in models), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.slow
def test_completion_is_smallest_poset_satisfying_effect_criterion(rng):
    dags = oracle.enumerate_dags(5)
    for i in rng.choice(len(dags), 15):
        source = oracle.build_dag(sorted(dags[i]), range(5))
        source.exposures = {0}
        posets = oracle.iter_containing_posets(source)
        smallest_poset = next(arcs for arcs in posets if satisfies_effect_criterion(arcs, source, 0))
        completion = lci.adapt(source).transitive_completion()
        assert satisfies_effect_criterion(completion.edges(), source, 0)
        assert completion.size() == len(smallest_poset)


def test_to_transitive_dag_preserves_effect_or_raises_on_all_four_node_dags():
    outcomes = set()
    for equivalent_dags in oracle.enumerate_equivalence_classes(4).values():
        transitive_dags = list(filter(oracle.is_transitive, equivalent_dags))
        for arcs in equivalent_dags if transitive_dags else ():
            source = oracle.build_dag(sorted(arcs), range(4))
            source.exposures = {0}
            feasible_dags = [
                candidate for candidate in transitive_dags if satisfies_effect_criterion(candidate, source, 0)
            ]
            outcomes.add(bool(feasible_dags))
            if feasible_dags:
                assert set(lci.adapt(source).to_transitive_dag().edges()) in feasible_dags
            else:
                with pytest.raises(lci.LCIError, match=r"effect of the exposure 0\. transitive_completion") as exc_info:
                    lci.adapt(source).to_transitive_dag()
                assert "knowledge" not in str(exc_info.value)
    assert outcomes == {True, False}


@pytest.mark.slow
def test_pdag_completion_preserves_effect_of_an_extension(rng):
    for equivalent_dags in oracle.enumerate_equivalence_classes(4).values():
        sampled_dag = equivalent_dags[rng.integers(len(equivalent_dags))]
        arcs = set(sampled_dag).union(*equivalent_dags) - {(v, u) for u, v in sampled_dag if rng.random() < 0.3}
        source = oracle.build_pdag(range(4), arcs)
        source.exposures = {0}
        extensions = [oracle.build_digraph(range(4), dag_arcs) for dag_arcs in equivalent_dags if dag_arcs <= arcs]
        result = lci.adapt(source).transitive_completion()
        assert any(satisfies_effect_criterion(result.edges(), extension, 0) for extension in extensions)
        if any(
            oracle.is_transitive(candidate) and satisfies_effect_criterion(candidate, extension, 0)
            for candidate in equivalent_dags
            for extension in extensions
        ):
            assert lci.adapt(source).to_transitive_dag().size() == len(sampled_dag)


def test_conflict_between_knowledge_and_effect_reports_both():
    source = oracle.build_dag(["ab", "bc"])
    source.exposures = {"a"}
    for knowledge in (ExpertKnowledge(required_edges=[("c", "a")]), ExpertKnowledge(forbidden_edges=[("a", "c")])):
        with pytest.raises(lci.LCIError, match=r"expert knowledge and keeps the effects of 'a'.*exposure role"):
            lci.adapt(source).transitive_completion(knowledge)
