"""Checkpoints, and the loop that trains them."""

__all__: list[str] = []
