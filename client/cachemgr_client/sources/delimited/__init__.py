"""CSV files as people save them: where the table is, and how its rows are spelt."""
