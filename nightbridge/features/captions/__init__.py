"""Reading caption files as people and data sets have them."""
