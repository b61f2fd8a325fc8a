"""NMTree+, our extension: its model, its evidence from photos, its data and its ablations."""

__all__: list[str] = []
