"""Who suggests the next configuration: TPE, chance, the user's queue and the LLM."""
