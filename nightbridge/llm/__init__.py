"""The LLM as a proposer. The search talks to `advisor.LLMProposer` alone."""
