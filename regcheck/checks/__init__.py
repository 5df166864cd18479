"""Frames in, a Report out: baselines, findings, cases and verdicts."""
