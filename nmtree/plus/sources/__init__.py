"""The sources of NMTree+'s evidence. A new one is a file here, and a line at the end of SOURCES."""

from nmtree.plus.sources import close_up, detection, similarity
from nmtree.plus.sources.source import Judge

__all__: list[str] = []

# Stored weights follow this order. They give no trust to a source that came after them.
SOURCES: tuple[Judge, ...] = (
    similarity.Similarity(),
    detection.IsIt(),
    detection.HoldsIt(),
    close_up.CloseUp(),
)
