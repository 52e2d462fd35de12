"""What the LLM is told. The texts are templates beside the code that fills them."""
