"""From a dataset's scenes to the arrays that a model reads."""
