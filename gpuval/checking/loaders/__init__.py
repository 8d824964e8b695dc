"""Turn what the user named into Plans."""
