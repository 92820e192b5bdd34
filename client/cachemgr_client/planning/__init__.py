"""What a run will reuse, what is missing and why, and how long that will take."""
