"""The progress bar."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import tqdm.auto

from jaxrl.run import hosts

_FORMAT = "{desc} {bar} {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]"
_SECONDS_BETWEEN_LOG_LINES = 10


class Progress:
    """A bar in a terminal or notebook, and an occasional line in a log."""

    def __init__(self, name: str, start: int, steps: int, shown: Mapping[str, str]) -> None:
        self._shown = shown
        self._values: dict[str, float] = {}
        self._live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm.auto.tqdm(
            desc=name,
            initial=start,
            total=steps,
            bar_format=_FORMAT if self._live else _FORMAT.replace("{bar} ", "") + "\n",
            mininterval=0.1 if self._live else _SECONDS_BETWEEN_LOG_LINES,
            miniters=1,
            disable=not hosts.leads(),
            dynamic_ncols=self._live,
        )

    def doing(self, activity: str) -> None:
        self._bar.set_postfix_str(activity, refresh=self._live)

    def reach(self, step: int, metrics: Mapping[str, Any]) -> None:
        known = {k: float(metrics.get(name, math.nan)) for k, name in self._shown.items()}
        values = self._values = self._values | {k: v for k, v in known.items() if math.isfinite(v)}
        words = (f"{k} {v:,.0f}" if abs(v) >= 10 else f"{k} {v:.3f}" for k, v in values.items())
        self._bar.set_postfix_str(", ".join(words), refresh=False)
        self._bar.update(step - self._bar.n)

    def close(self) -> None:
        self._bar.close()
