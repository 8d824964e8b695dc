"""What is added to a copy of a module to see how it runs. A file for each instrument."""
