"""Records, and a reader for each source of them."""

__all__: list[str] = []
