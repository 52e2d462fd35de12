"""The record of a run: its folder, its SQLite schema and migrations, and the queries on it."""
