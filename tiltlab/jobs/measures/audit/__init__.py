"""Audits: the same decision, asked about people who differ."""

from tiltlab.jobs.measures.audit.job import Audit

__all__ = ["Audit"]
