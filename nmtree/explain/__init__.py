"""The trace of a forward pass, and the ways to show it."""

__all__: list[str] = []
