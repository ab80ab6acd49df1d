"""Multi-atlas segmentation: register labelled images to a target, and fuse their labels."""
