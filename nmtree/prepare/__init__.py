"""From a dataset's scenes to the arrays that a model reads."""

__all__: list[str] = []
