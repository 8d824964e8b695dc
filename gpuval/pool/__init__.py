"""The devices of a run, their workers, and the settings that apply to all of them."""
