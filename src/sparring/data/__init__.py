"""HDF5 data sets of expert play."""
