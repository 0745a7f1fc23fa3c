import re
import subprocess
import sys
from pathlib import Path

QUICKSTART_PATH = Path(__file__).parents[1] / "docs/examples/quickstart.py"

# A progress bar appears only after a delay, so a fast run would hide one that is enabled: check pgmpy's setting too.
RUN_AND_CHECK = """
import runpy, sys
from pgmpy import config

namespace = runpy.run_path(sys.argv[1], run_name="__main__")
assert not config.SHOW_PROGRESS
assert not namespace["learned"].is_lci_equivalent()
dag = namespace["transitive_dag"]
assert all(dag.has_edge(u, w) for u, v in dag.edges() for w in dag.successors(v))
assert namespace["model"].check_model()
assert (namespace["pooled"].table.missing_information > 0).all()
"""


def test_quickstart_prints_only_its_results_when_piped():
    command = [sys.executable, "-X", "utf8", "-c", RUN_AND_CHECK, QUICKSTART_PATH]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600)
    assert (result.returncode, result.stderr) == (0, "")
    assert not re.search(r"it/s|%\||INFO|Warning", result.stdout)
    assert re.findall(r"^(\d)\. ", result.stdout, flags=re.MULTILINE) == list("12345")
    assert len(result.stdout.splitlines()) < 30
    low_bmi_risk, high_bmi_risk = map(float, re.findall(r"\| bmi = \d+\) = (\S+)", result.stdout))
    assert low_bmi_risk < 0.1 < 0.5 < high_bmi_risk
