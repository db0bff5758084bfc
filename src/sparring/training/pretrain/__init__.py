"""Pretraining on a data set."""
