"""The public functions: arrays, layers or paths in, results out."""
