"""Check a learned network, make it transitive, fit a chain, query a network, and pool multiple imputations."""

import sys

import numpy as np
import statsmodels.formula.api as smf
from pgmpy import config
from pgmpy.causal_discovery import GES
from pgmpy.models import LinearGaussianBayesianNetwork
from sklearn.datasets import load_diabetes

import pgmpy_lci as lci

config.set_show_progress(sys.stdout.isatty() and sys.stderr.isatty())  # no progress bars in piped output
patients = load_diabetes(as_frame=True, scaled=False).frame.rename(columns={"s3": "hdl", "target": "disease"})
data = patients[["age", "bmi", "bp", "hdl", "disease"]]

print("1. Is the network that pgmpy learns an LCI model?")
learned = lci.adapt(GES().fit(data))
print("Yes." if learned.is_lci_equivalent() else f"No. {learned.obstruction()}")

print("\n2. A transitive DAG whose model contains it (the first run compiles the searches)")
transitive_dag = learned.transitive_completion()
print(", ".join(f"{parent} -> {child}" for parent, child in transitive_dag.edges()))

print("\n3. The best chain, fitted through model.fit, and its regression of bmi")
chain = lci.TOCISearch().fit(data).chain_
estimator = lci.TOCIGaussianMLE(chain)
model = LinearGaussianBayesianNetwork(chain.to_dag()).fit(data, estimator=estimator)
print(chain)
print(estimator.summary().table.loc["bmi", ["estimate", "lower", "upper"]].round(2))

print("\n4. A generalized linear network, in which a discrete variable has continuous parents")
labeled_data = data.assign(course=np.where(data.disease > 200, "severe", "mild"))
network = lci.GeneralizedLinearNetwork([("bmi", "bp"), ("bmi", "course"), ("bp", "course")]).fit(labeled_data)
for bmi in (22, 32):
    print(f"P(course = severe | bmi = {bmi}) = {network.query('course', evidence={'bmi': bmi})['severe']:.2f}")

print("\n5. With a fifth of bmi and bp removed: a regression on 20 imputations, pooled")
missing_mask = (np.random.default_rng(0).random(data.shape) < 0.2) & data.columns.isin(["bmi", "bp"])
incomplete_data = data.mask(missing_mask)
imputed_datasets = lci.LCIImputer().fit(incomplete_data).draw(incomplete_data, n_draws=20)
pooled = lci.pool([smf.ols("disease ~ bmi + bp", dataset).fit() for dataset in imputed_datasets])
print(pooled.table[["estimate", "std_error", "missing_information"]].round(2))
