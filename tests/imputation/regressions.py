"""statsmodels' regressions, labeled as by a formula. Evaluating a formula takes several times as long as the fit."""

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import Logit
from statsmodels.regression.linear_model import OLS


def build_design(data, predictors):
    columns = [np.ones(len(data)), *(data[name].to_numpy() for name in predictors)]
    return pd.DataFrame(np.column_stack(columns), index=data.index, columns=["Intercept", *predictors])


def fit_least_squares(data, response, predictors):
    return OLS(data[response].to_numpy(), build_design(data, predictors), hasconst=True).fit()


def fit_logit(data, response, predictors):
    return Logit(data[response].to_numpy(), build_design(data, predictors), hasconst=True).fit(disp=False)
