"""Dependency trees and vocabularies."""

__all__: list[str] = []
