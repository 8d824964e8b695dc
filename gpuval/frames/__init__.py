"""Stores the frames that are imported from captures. A *step* of a frame is one draw or dispatch, with its own Job."""
