"""Holds what each command does with one input: a Task to prepare, and a Plan to carry out."""
