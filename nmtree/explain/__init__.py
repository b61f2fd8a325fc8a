"""The trace of a forward pass, and the ways to show it."""
