"""Speed, memory and run counts, side by side with peers."""
