"""Reference values from R 4.2.2, lavaan 0.6.14 and systemfit 1.1-28, on datasets of scikit-learn and statsmodels."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_linnerud
from statsmodels.datasets import anes96

import pgmpy_lci as lci
from tests import reference_implementations as oracle

DIAMOND = oracle.build_dag([("bmi", "bp"), ("bmi", "s5"), ("bp", "target"), ("s5", "target")])
# sem("bp ~ bmi; s5 ~ bmi; target ~ bp + s5", missing="ml", fixed.x=FALSE, meanstructure=TRUE, information="observed")
# Each case: the log-likelihood, χ², and each estimate with its standard error, intercept first.
LAVAAN_RESULTS = {
    "complete": (
        -1695.825268628,
        111.982912207,
        {
            "bmi": [(2.6375792, 0.0209911)],
            "bp": [(6.1997323, 0.3657598), (1.2378658, 0.1367713)],
            "s5": [(3.2500154, 0.1346011), (0.5275275, 0.0503324)],
            "target": [(-3.0228072, 0.2794376), (0.1443080, 0.0227644), (0.6847724, 0.0602730)],
        },
    ),
    "incomplete": (
        -1480.593610882,
        86.066706071,
        {
            "bmi": [(2.6417148, 0.0226266)],
            "bp": [(6.2690395, 0.4201780), (1.2154625, 0.1560586)],
            "s5": [(2.8501339, 0.1650847), (0.6981422, 0.0636570)],
            "target": [(-3.2061933, 0.2528432), (0.1181260, 0.0246686), (0.7685072, 0.0531131)],
        },
    ),
}


@pytest.mark.parametrize("case", LAVAAN_RESULTS)
def test_diabetes_path_model_matches_lavaan(case):
    data = load_diabetes(as_frame=True, scaled=False).frame[["bmi", "bp", "s5", "target"]] / [10, 10, 1, 100]
    if case == "incomplete":
        data = data.assign(
            bmi=data.bmi.mask(data.index % 7 == 0),
            bp=data.bp.mask(data.index % 5 == 1),
            s5=data.s5.mask(data.target > 2.5),
        )
    log_likelihood, chi_square, estimates = LAVAAN_RESULTS[case]
    estimator, test_result = lci.LCIGaussianMLE().fit(DIAMOND, data), lci.goodness_of_fit(DIAMOND, data)
    assert estimator.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-7)
    assert (test_result.statistic, test_result.df) == (pytest.approx(chi_square, abs=1e-4), 2)
    for variable, expected in estimates.items():
        np.testing.assert_allclose(
            estimator.summary(cov_type="normal").table.loc[variable, ["estimate", "std_error"]], expected, atol=1e-5
        )


def test_linnerud_nested_regressions_match_systemfit():
    """systemfit(formulas, "SUR", maxiter=1000, tol=1e-13, methodResidCov="noDfCor")"""
    formulas = ["Weight ~ Situps", "Waist ~ Situps + Jumps", "Pulse ~ Situps + Jumps + Chins"]
    estimator = lci.LCIRegression(formulas).fit(load_linnerud(as_frame=True).frame)
    assert estimator.log_likelihood_ == pytest.approx(-185.723642499, abs=1e-8)
    np.testing.assert_allclose(estimator.coef_["Weight"], [206.921770790539, -0.194584478121], rtol=1e-9)
    np.testing.assert_allclose(estimator.coef_["Waist"], [40.391361074773, -0.043540055242, 0.019145006625], rtol=1e-9)
    expected_pulse_coefficients = [52.164831130474, 0.039837248057, -0.020812934585, -0.042327331622]
    np.testing.assert_allclose(estimator.coef_["Pulse"], expected_pulse_coefficients, rtol=1e-9)


def test_anes96_fork_matches_loglin():
    """loglin(table(PID, vote, educ), list(c(1, 2), c(1, 3)))"""
    result = lci.goodness_of_fit(lci.Chain([["PID"], ["vote", "educ"]]), anes96.load_pandas().data, kind="discrete")
    assert (result.statistic, result.df) == (pytest.approx(33.6257855735, abs=1e-9), 42)
