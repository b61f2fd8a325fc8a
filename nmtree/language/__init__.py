"""Dependency trees, phrases and vocabularies."""

__all__: list[str] = []
