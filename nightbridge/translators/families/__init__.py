"""The built-in families. A file here is found by its name, and has the form of docs/families.md."""
