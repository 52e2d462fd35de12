"""Videos and captions to a feature store, and the store itself."""
