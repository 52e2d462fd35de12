"""How a store's files are read, kept in step with each other, and changed safely."""
