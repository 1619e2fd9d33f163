"""One module for each paper that brings new code, and what a paper claims."""

from jaxrl.papers import aipo, areal, arpo, dual_rl, igpo, repo, ssorl, trajectory_weighting, wmar

__all__ = [
    "aipo",
    "areal",
    "arpo",
    "dual_rl",
    "igpo",
    "repo",
    "ssorl",
    "trajectory_weighting",
    "wmar",
]
