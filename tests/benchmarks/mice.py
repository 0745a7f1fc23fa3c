"""Run R's mice with its defaults. It needs ``Rscript`` on the path, with the packages mice and nnet."""

import io
import subprocess
import tempfile
from pathlib import Path

import pandas as pd

IMPUTATION_COUNT = 20
_SCRIPT = """
suppressMessages(library(mice))
arguments <- commandArgs(TRUE)
invisible(mice(nhanes2, m=1, printFlag=FALSE))  # loads the packages before the timing
for (path in list.files(arguments[1], "csv$", full.names=TRUE)) {
    data <- read.csv(path, na.strings="", stringsAsFactors=TRUE)
    time <- system.time(imputed <- suppressWarnings(mice(data, m=as.integer(arguments[2]), printFlag=FALSE, seed=1)))
    cat(time[3], "\\n")
    write.csv(complete(imputed, "long")[names(data)], paste0(path, ".out"), row.names=FALSE, na="")
}
"""


def impute_frames_with_mice(tables, imputation_count=IMPUTATION_COUNT):
    """Return two lists: mice's time for each of ``tables``, and its imputed frames. Dates are passed as days."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / f"{index:04}.csv" for index in range(len(tables))]
        for path, data in zip(paths, tables, strict=True):
            days = {name: (data[name] - data[name].min()).dt.days for name in data.select_dtypes("datetime")}
            data.assign(**days).to_csv(path, index=False)
        command = ["Rscript", "-e", _SCRIPT, directory, str(imputation_count)]
        times = list(map(float, subprocess.check_output(command, text=True).split()))
        outputs = [pd.read_csv(f"{path}.out", keep_default_na=False, na_values="") for path in paths]
    return times, [
        [output[start : start + len(data)].set_axis(data.columns, axis=1) for start in range(0, len(output), len(data))]
        for output, data in zip(outputs, tables, strict=True)
    ]


def load_mice_table(name):
    """Return a table that mice bundles, as a CSV reader would give it."""
    script = f'write.csv(mice::{name}, row.names=FALSE, na="")'
    return pd.read_csv(io.StringIO(subprocess.check_output(["Rscript", "-e", script], text=True)))
