"""How often the intervals and verdicts are wrong, by simulation. The last line is JSON."""

import json

import numpy as np

from jaxrl import analysis

_STUDIES, _SEEDS = 2000, (3, 5, 10)
_rng = np.random.default_rng(0)
_KINDS = {
    "normal": lambda *shape: _rng.normal(0.8, 0.3, shape),
    "a fifth fail": lambda *shape: _rng.normal(0.9, 0.1, shape) - 0.8 * (_rng.random(shape) < 0.2),
}


def coverage(draw, statistic, seeds: int, tasks: int) -> float:
    """The share of 95% bootstrap intervals that hold the true value."""
    levels = np.linspace(1, 0.4, tasks)
    truth = statistic(draw(400_000, tasks) * levels)
    studies = draw(_STUDIES, seeds, tasks) * levels
    found = (
        analysis.bootstrap(statistic, s, replicates=1000, seed=n) for n, s in enumerate(studies)
    )
    return float(np.mean([low <= truth <= high for _, low, high in found]))


def false_support(draw, seeds: int) -> float:
    arms = draw(10 * _STUDIES, 2, seeds)
    return float(np.mean([analysis.verdict(*pair).outcome == "supported" for pair in arms]))


def adastop_error(draw, agents: int) -> float:
    studies = (dict(enumerate(draw(agents, 30))) for _ in range(5 * _STUDIES))
    found = (analysis.adastop(study, seed=seed).pairs for seed, study in enumerate(studies))
    return float(np.mean([any(pair.higher is not None for pair in pairs) for pairs in found]))


def main() -> None:
    results = {}

    def record(name: str, shares: list[float]) -> None:
        results[name] = [round(share, 4) for share in shares]
        print(name, *(f"{share:.1%}" for share in shares), flush=True)

    for kind, draw in _KINDS.items():
        record(f"{kind}, false support", [false_support(draw, seeds) for seeds in _SEEDS])
        record(f"{kind}, AdaStop of 2 and 4", [adastop_error(draw, agents) for agents in (2, 4)])
        for tasks in (1, 5):
            for fn in (analysis.iqm, analysis.median, analysis.mean, analysis.optimality_gap):
                shares = [coverage(draw, fn, seeds, tasks) for seeds in _SEEDS]
                record(f"{kind}, {tasks} task(s), {fn.__name__}", shares)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
