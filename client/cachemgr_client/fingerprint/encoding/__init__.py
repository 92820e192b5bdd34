"""From a value to its token."""
