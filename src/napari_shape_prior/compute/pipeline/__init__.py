"""What is the same for every method: tiles, time-lapses and measurements."""
