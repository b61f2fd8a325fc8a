"""Files, caches, locks and devices, shared by every stage."""

__all__: list[str] = []
