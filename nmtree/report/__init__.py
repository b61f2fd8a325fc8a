"""Tables, figures and verdicts. Each function writes under `study.results`, and shows itself."""

from nmtree.report.curves import learning_curves
from nmtree.report.examples import cmn_examples, cmn_shapes, qualitative
from nmtree.report.explorer import explore
from nmtree.report.section import Section
from nmtree.report.summary import write_metrics, write_report
from nmtree.report.tables import table
from nmtree.report.verdicts import claims
from nmtree.report.words import wordclouds

__all__ = [
    "Section",
    "claims",
    "cmn_examples",
    "cmn_shapes",
    "explore",
    "learning_curves",
    "qualitative",
    "table",
    "wordclouds",
    "write_metrics",
    "write_report",
]
