"""The one transition type, online and offline."""

from typing import NamedTuple

import jax


class Transition(NamedTuple):
    """Its arrays share leading axes: `[time, copy]` in a rollout, `[batch, time]` from replay.

    Attributes:
      observation: before the action.
      action: in the agent's units, where continuous bounds are -1 and 1.
      reward: for this action.
      terminated: nothing follows, so targets do not bootstrap.
      truncated: the episode was cut short here, so targets bootstrap but traces stop.
      next_observation: what the action led to, never the first of the next episode.
      first: `observation` begins an episode.
    """

    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    next_observation: jax.Array
    first: jax.Array

    @property
    def last(self) -> jax.Array:
        return self.terminated | self.truncated
