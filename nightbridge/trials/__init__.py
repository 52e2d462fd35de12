"""One configuration and a feature store in; metrics and a checkpoint out."""
