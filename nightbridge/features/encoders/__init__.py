"""The frozen encoders, V-JEPA 2 and CLIP, and the pipeline that feeds them."""
