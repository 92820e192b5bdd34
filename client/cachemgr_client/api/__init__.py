"""The public names: datasets and their actions, `cached`, `wrap` and `connect`."""
