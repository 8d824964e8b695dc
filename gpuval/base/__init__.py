"""What every package needs and none owns: the input error, safe files and the user's cache."""
