"""A cache's items: how they are `stored` and read, their `removal`, and their `verification`."""
