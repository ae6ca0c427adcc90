"""Whatever reads finished runs: summaries, comparisons, calibration and the gains of remedies."""
