"""Sources whose records do not come from lines of text: Parquet files, and values in memory."""
