"""What an entry point takes and gives, and how that lies in memory."""
