"""What objects look like: a network or a filter bank for regions, and a boundary classifier."""
