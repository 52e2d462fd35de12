"""An exported translator: a folder that stands alone, and what can be done with it."""

from typing import TYPE_CHECKING, Any

from nightbridge.model.index import Hit, Index

if TYPE_CHECKING:
    from nightbridge.model.model import Model, load_model

__all__ = ["Hit", "Index", "Model", "load_model"]


def __getattr__(name: str) -> Any:
    """`Model` and `load_model` need torch, which `export` and a repeated `query` do without."""
    if name not in ("Model", "load_model"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nightbridge.model import model

    return getattr(model, name)
