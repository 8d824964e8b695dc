"""Names the parts of a frame's folder. Every search for inputs needs these, so this file imports nothing."""

MANIFEST, BLOBS, SHADERS = "frame.json", "blobs", "shaders"
