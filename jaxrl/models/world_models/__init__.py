"""Learned environments: `(spaces, **options) -> WorldModel`."""

from jaxrl.models.world_models.interface import WorldModel
from jaxrl.models.world_models.probabilistic import ensemble
from jaxrl.models.world_models.sparse import sindy
from jaxrl.models.world_models.state_space import rssm

__all__ = ["WorldModel", "ensemble", "rssm", "sindy"]
