"""AmberScript, the language of Google's Amber: read into a Job and expectations, and written from Jobs."""
