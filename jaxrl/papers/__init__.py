"""One module for each paper that brings new code, and what a paper claims."""

from jaxrl.papers import dual_rl, repo, ssorl, trajectory_weighting, wmar

__all__ = ["dual_rl", "repo", "ssorl", "trajectory_weighting", "wmar"]
