"""Pages, plots and summaries that diagnose data sets, runs and models."""
