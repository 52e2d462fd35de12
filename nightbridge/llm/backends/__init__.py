"""Where an LLM runs: behind an OpenAI-compatible server, or in this process."""
