"""The decisions. Events go in and actions come out; there is no I/O, clock or thread here."""

from samrm_bs.policy.engine import Policy

__all__ = ["Policy"]
