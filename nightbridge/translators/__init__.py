"""The families, one file each in `families`, and the parts that they share or that the product puts around them."""
