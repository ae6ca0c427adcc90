"""Scripted models for the gate's tests, which need no lake and no server."""

import numpy as np
import polars as pl

from perf.simulated import Run, night, suite


def failing(condition=False, score=0.0):
    """A model that is right, except where the condition holds."""
    return lambda rows: rows.select(pl.when(condition).then(score).otherwise(1.0) * np.ones(len(rows))).to_series()


def gate(model, profiles=(20,) * 40, harmless=70, before=None, cases=None, sample_start=None, **more):
    """The decision and the run. The usual baseline has 800 risky and 70 harmless cases, each right once."""
    cases = suite(profiles, harmless) if cases is None else cases
    run = Run(cases, model, sample_start=sample_start)
    return night(Run(cases, before or failing()), run, **more), run


def found(decision, *statuses):
    """The check and subject of each finding with one of these statuses; by default, of each that does not pass."""
    return [(each.check, each.subject) for each in decision.having(*statuses or ("regressed", "unsettled"))]
