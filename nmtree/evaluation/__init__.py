"""Predictions, and the metrics and tests that follow from them."""

__all__: list[str] = []
