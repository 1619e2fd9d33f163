"""The progress bar."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import tqdm

from jaxrl.run import hosts

_FORMAT = "{desc} {bar} {n:.0f}/{total_fmt} [{elapsed}, {remaining} left{postfix}]"
_SECONDS_BETWEEN_LOG_LINES = 10
listeners: list[Callable[[str, float], None]] = []  # in a sweep, these get a name and a share


class Progress:
    """A bar in a terminal or notebook, and an occasional line in a log."""

    def __init__(self, name: str, start: int, steps: int, shown: Mapping[str, str]) -> None:
        self._name, self._steps, self._shown = name, steps, shown
        self._values: dict[str, float] = {}
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm.tqdm(
            desc=name,
            initial=start,
            total=steps,
            bar_format=_FORMAT if self._live else _FORMAT.replace("{bar} ", "") + "\n",
            mininterval=0.1 if self._live else _SECONDS_BETWEEN_LOG_LINES,
            miniters=0,
            smoothing=0.3 if shown else 0,  # a sweep's runs end in bursts
            disable=bool(listeners) or not hosts.leads(),
            dynamic_ncols=self._live,
        )

    def doing(self, activity: str) -> None:
        self._bar.set_postfix_str(activity, refresh=self._live)

    def reach(self, step: int, metrics: Mapping[str, Any]) -> None:
        for listener in listeners:
            listener(self._name, step / max(self._steps, 1))
        known = {k: float(metrics.get(name, math.nan)) for k, name in self._shown.items()}
        values = self._values = self._values | {k: v for k, v in known.items() if math.isfinite(v)}
        words = (f"{k} {v:,.0f}" if abs(v) >= 10 else f"{k} {v:.3f}" for k, v in values.items())
        self.count(step, ", ".join(words))

    def count(self, done: float, note: str) -> None:
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        self._bar.close()
