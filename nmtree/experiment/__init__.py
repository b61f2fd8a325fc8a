"""Studies: planning runs, making those that are missing, and reading the finished ones."""

from nmtree.experiment.measurements import Measurements
from nmtree.experiment.reproduce import check_parameters, run_notebook
from nmtree.experiment.run import Run
from nmtree.experiment.study import Study

__all__ = ["Measurements", "Run", "Study", "check_parameters", "run_notebook"]
