"""Lends the worker's definitions of how ranks are started, where they log, and how one loses a peer."""

from gpulane.worker.ranks.launcher import PEER_SYMPTOM, rank_log, torchrun

__all__ = ["PEER_SYMPTOM", "rank_log", "torchrun"]
