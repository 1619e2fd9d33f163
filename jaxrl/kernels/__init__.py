"""The two hot paths over the vocabulary, each as a plain reference and a fast implementation."""

from jaxrl.kernels.sampling import Sample, sample
from jaxrl.kernels.statistics import TokenStats, token_stats

__all__ = ["Sample", "TokenStats", "sample", "token_stats"]
