"""A trained model on one photo: `nmtree.ground`."""

__all__: list[str] = []
