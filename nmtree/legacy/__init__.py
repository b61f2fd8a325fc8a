"""What only keeps a promise: release 1.0's model, older file formats, and released names."""

__all__: list[str] = []
