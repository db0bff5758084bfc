"""The test that every game must pass, which `mode=contract` runs."""
