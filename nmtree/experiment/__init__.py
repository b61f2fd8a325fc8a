"""Preparing, training and evaluating."""

from nmtree.experiment.parameters import check_parameters
from nmtree.experiment.study import Study

__all__ = ["Study", "check_parameters"]
