"""The LLM as a proposer. The search talks to `advisor.Advisor` alone."""
