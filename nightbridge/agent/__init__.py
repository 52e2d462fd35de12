"""The search: its settings, its loop, the proposers, the workers and the verdict."""
