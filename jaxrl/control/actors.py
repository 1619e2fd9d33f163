"""The slot `agent.actor` of `critic_free`: a network from observations to action outputs."""

from typing import Annotated

from jaxrl.envs.spaces import Spaces
from jaxrl.models import torsos
from jaxrl.models.nets import Net
from jaxrl.run.parts import Function, Slot

__all__ = ["fresh"]

Actor = Annotated[Function, Slot(__name__, inputs=("spaces",))]


def fresh(spaces: Spaces, *, torso: torsos.Torso = torsos.mlp) -> Net:
    """Its first choices are nearly uniform, or nearly standard normal."""
    return Net(torso(), spaces.action.size, scale=0.01)
