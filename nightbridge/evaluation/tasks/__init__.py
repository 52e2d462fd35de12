"""A task brings its training examples and its measures, and nothing else."""
