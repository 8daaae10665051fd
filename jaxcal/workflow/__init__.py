"""The engineer's jobs, composed from the parts."""
