"""What a study fixes before its first trial: the study file, the splits and the registration."""
