"""Scripts that measure the product. As a package, it is not hidden by the one of this name in pyarrow 17."""
