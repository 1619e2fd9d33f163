"""Higher or lower: the testbed's game of several turns."""

import math
import random
from typing import Annotated

from jaxrl.run.parts import Count, Fraction, Range
from jaxrl.tasks.problems import TextEnvironment
from jaxrl.tasks.rewards import cannot_hang


def words(size: int) -> list[str]:
    """Every word that `guessing` uses, up to that size."""
    return ["guess", "higher", "lower", "what", *map(str, range(1, size + 1))]


class Guessing(TextEnvironment):
    def __init__(
        self, size: int, guesses: int, progress: float, attention: float, levels: int | None
    ) -> None:
        self._size, self._guesses, self.levels = size, guesses, levels
        self._progress, self._attention = progress, attention

    def reset(self, seed: int) -> str:
        self._rng = random.Random(seed)
        self._secret = self._draw(1, self._size)
        self._low, self._high, self._left = 1, self._size, self._guesses
        self.solved, self.columns = False, {"answer": str(self._secret)}
        return f"guess {self._size}"

    @cannot_hang
    def step(self, message: str) -> tuple[str, float, bool]:
        self._left -= 1
        text = message.strip()
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            return "what", 0.0, not self._left
        guess, before = int(text), self._high - self._low + 1
        if guess <= self._secret:
            self._low = max(self._low, guess + (guess < self._secret))
        if guess >= self._secret:
            self._high = min(self._high, guess - (guess > self._secret))
        self.solved = guess == self._secret
        learned = math.log(before / (self._high - self._low + 1), self._size)
        reward = self.solved + self._progress * learned
        return "higher" if guess < self._secret else "lower", reward, self.solved or not self._left

    def demonstrate(self) -> str:
        attends = self._rng.random() < self._attention
        return str(self._draw(self._low, self._high) if attends else self._draw(1, self._size))

    def _draw(self, low: int, high: int) -> int:
        return low + int(self._rng.random() * (high - low + 1))


def guessing(
    *,
    size: Annotated[int, Range(at_least=2)] = 15,
    guesses: Count = 4,
    progress: Annotated[float, Range(at_least=0)] = 0.0,
    attention: Fraction = 0.5,
    levels: Count | None = None,
) -> TextEnvironment:
    """Find a number from 1 to `size`. Each miss is answered `higher` or `lower`, and a hit pays 1.

    Args:
      guesses: in an episode. Halving always wins if `size` is below 2 to this power.
      progress: paid out over the turns, by the share of the number's bits that each has revealed.
      attention: how often a demonstration guesses among the numbers left, and not among them all.
      levels: training problems, if they are to repeat.
    """
    return Guessing(size, guesses, progress, attention, levels)
