"""An exported translator: a folder that stands alone, and what can be done with it."""

from nightbridge.model.index import Hit, Index
from nightbridge.model.model import Model, load_model

__all__ = ["Hit", "Index", "Model", "load_model"]
