"""The sources of NMTree+'s evidence. A new one is a file here, and a line at the end of SOURCES."""

from nmtree.plus.sources import detection, similarity
from nmtree.plus.sources.source import Source

__all__: list[str] = []

# Stored weights follow this order. They give no trust to a source that came after them.
SOURCES: tuple[Source, ...] = (
    similarity.Similarity(),
    detection.IsIt(),
    detection.HoldsIt(),
)
