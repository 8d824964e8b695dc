"""Arrays and images in, differences out."""
