"""What may be tried: parameters, ranges and conditions, and what a configuration will cost."""
