"""What the service does in the background, again and again."""
