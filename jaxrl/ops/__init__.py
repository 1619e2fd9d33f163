"""Maths on arrays. Nothing here knows a model or a config."""

from jaxrl.ops import aggregations, divergences
from jaxrl.ops.reducer import Term

__all__ = ["Term", "aggregations", "divergences"]
