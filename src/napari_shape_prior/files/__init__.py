"""Images, outlines, landmarks, tables and models, to and from disk."""
