"""Continuous batching: which sequence is in which slot. Every host keeps the same books."""

import collections

import numpy as np

from jaxrl.language import decoding
from jaxrl.language.batch import Batch, pad_left
from jaxrl.language.decoding import Lanes, Prompts, Settings
from jaxrl.language.policy import Weights
from jaxrl.language.sampler import Sampler
from jaxrl.run import hosts, memory

STEPS = 32  # the most in one call of `decode`, and the tokens of a lane in one call of `read`
_FEW = 8  # known tokens that are cheaper to pass through `decode` than to `read`


def lanes_of(slots: int) -> int:
    return -(-slots // 8)


class Slots:
    """Writes the unfinished sequences of a batch of equal groups, in order and in place.

    A sequence whose turn has ended keeps its slot and its cache, until `resume` or `release`.

    Attributes:
      clock: the decode steps so far.
    """

    def __init__(
        self,
        sampler: Sampler,
        weights: Weights,
        batch: Batch,
        episode: np.ndarray,
        settings: Settings,
    ) -> None:
        groups = len(np.unique(batch.group))
        self.clock = 0
        self._sampler, self._weights, self._batch = sampler, weights, batch
        self._for_decoding = sampler.for_decoding(weights)
        self._episode, self._settings = episode, settings
        self._shape = shape = sampler.shape(groups, len(batch.group) // groups)
        self._prompts = pad_left(
            [
                row[len(row) - length : -1]
                for row, length in zip(batch.prompt, batch.prompt_length, strict=True)
            ][:: shape.piece]
        )
        hosts.agree("the prompts", batch.prompt, batch.prompt_length, batch.length)
        self._table, self._cache = sampler.empty_caches(shape, self._prompts[0].shape[1])
        self._queues: list[collections.deque[int]] = [
            collections.deque() for _ in range(shape.rows)
        ]
        for sequence in np.flatnonzero(~batch.finished).tolist():
            self._queues[sequence // shape.piece % shape.rows].append(sequence)
        self._place = np.full(len(self._prompts[1]), -1)  # of each piece, in its row's table
        self._holds = np.full((shape.rows, shape.slots), -1)
        self._cached = np.zeros(self._holds.shape, np.int32)
        self._running = np.zeros(self._holds.shape, bool)

    def advance(self, *, promptly: bool = False) -> list[int] | None:
        """Decodes for a while, and gives the sequences whose turns ended. None if none can run.

        It returns as soon as a turn ends whose slot is wanted, or `promptly` when any does.
        """
        self._admit()
        if not self._running.any():
            return None
        self._catch_up()
        batch, holds = self._batch, self._holds
        wanted = np.array([promptly or bool(queue) for queue in self._queues])[:, None]
        known = np.where(self._running, batch.length[holds] + 1 - self._cached, 0)
        self._cache, drawn = self._sampler.guard(
            decoding.decode,
            self._sampler.decoder,
            self._for_decoding,
            self._table,
            self._cache,
            self._lanes(holds, self._cached, known),
            self._episode[holds].astype(np.int32),
            wanted & self._running,
            self._settings,
        )
        return self._record(decoding.Drawn(*hosts.fetch(drawn)), known)

    def resume(self, sequences: list[int]) -> None:
        self._running |= np.isin(self._holds, sequences)

    def release(self, sequences: list[int]) -> None:
        self._holds[np.isin(self._holds, sequences)] = -1

    def close(self) -> None:
        """Frees any copy of the weights, to make room for the update."""
        if self._for_decoding is not self._weights:
            self._for_decoding = self._weights
            memory.give_back()

    def _admit(self) -> None:
        for row in np.flatnonzero((self._holds < 0).any(axis=1)):
            queue = self._queues[row]
            for slot in np.flatnonzero(self._holds[row] < 0)[: len(queue)]:
                if self._place[queue[0] // self._shape.piece] < 0:
                    self._prefill()
                self._holds[row, slot] = queue.popleft()
                self._cached[row, slot], self._running[row, slot] = 0, True

    def _prefill(self) -> None:
        """Every row computes the prompts that it will need next, in places that none is using."""
        shape = self._shape
        chosen = np.zeros((shape.rows, shape.at_once), int)
        places = np.full(chosen.shape, shape.prompts, np.int32)
        for row, (queue, holds) in enumerate(zip(self._queues, self._holds, strict=True)):
            live = dict.fromkeys(one // shape.piece for one in [*holds[holds >= 0], *queue])
            free = sorted(set(range(shape.prompts)) - {self._place[piece] for piece in live})
            missing = (piece for piece in live if self._place[piece] < 0)
            for index, place, piece in zip(range(shape.at_once), free, missing, strict=False):
                chosen[row, index], places[row, index], self._place[piece] = piece, place, place
        prompts = Prompts(self._prompts[0][chosen], self._prompts[1][chosen], places)
        inputs = self._sampler.policy, self._weights, self._table, prompts
        self._table = self._sampler.guard(decoding.prefill, *inputs, wait=False)

    def _catch_up(self) -> None:
        """Reads long replies, and what was written in an earlier step."""
        rows, lanes = np.arange(self._shape.rows)[:, None], lanes_of(self._shape.slots)
        while True:
            behind = np.where(self._running, self._batch.length[self._holds] - self._cached, 0)
            if not (far := behind > _FEW).any():
                return
            slot = np.argsort(~far, axis=1, kind="stable")[:, :lanes].astype(np.int32)
            known = np.minimum(behind * far, STEPS)[rows, slot]
            given = self._lanes(self._holds[rows, slot], self._cached[rows, slot], known)
            held = self._sampler.policy, self._weights, self._table, self._cache
            self._cache = self._sampler.guard(decoding.read, *held, given, slot)
            self._cached[rows, slot] += known

    def _lanes(self, sequence: np.ndarray, position: np.ndarray, known: np.ndarray) -> Lanes:
        batch, piece = self._batch, sequence // self._shape.piece
        before = position[..., None] + np.arange(STEPS) - 1
        own = batch.tokens[sequence[..., None], np.minimum(before, batch.tokens.shape[1] - 1)]
        tokens = np.where(before < 0, batch.prompt[sequence, -1:], own)
        place = np.maximum(self._place[piece], 0)
        columns = tokens, known, position, place, self._prompts[1][piece]
        return Lanes(*(column.astype(np.int32) for column in columns))

    def _record(self, drawn: decoding.Drawn, known: np.ndarray) -> list[int]:
        batch, holds, steps = self._batch, self._holds, np.arange(STEPS)
        row, slot, step = np.nonzero(
            (steps >= known[..., None] - 1) & (steps < drawn.count[..., None])
        )
        at = holds[row, slot], self._cached[row, slot] + step
        batch.tokens[at] = drawn.tokens[row, slot, step]
        batch.sampler_logprob[at] = drawn.logprob[row, slot, step]
        batch.policy_version[at], batch.turn[at] = self._settings.step, batch.turns[at[0]]
        batch.mask[at] = True
        np.add.at(batch.length, at[0], 1)
        self._cached += drawn.count
        self.clock += int(drawn.count.max())
        wrote = np.unique(at[0])
        stopped = np.isin(batch.tokens[wrote, batch.length[wrote] - 1], self._settings.stop_ids)
        batch.stopped[wrote] = stopped
        ended = wrote[stopped | (batch.length[wrote] == batch.tokens.shape[1])]
        batch.turns[ended] += 1
        self._running &= ~np.isin(holds, ended)
        return ended.tolist()
