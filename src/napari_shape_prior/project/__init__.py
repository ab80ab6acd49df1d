"""From a folder of images to a table: outline, train and correct, apart from any window."""
