"""What is added to a copy of a module to see how it runs: a file for each instrument. See docs/instruments.md."""
