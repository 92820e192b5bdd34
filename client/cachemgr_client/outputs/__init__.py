"""Results as files, which appear whole or not at all, and as tables in memory."""

from cachemgr_client.outputs.csv_files import CsvOutput
from cachemgr_client.outputs.lines import JsonlOutput, TextOutput, json_lines
from cachemgr_client.outputs.output import Output
from cachemgr_client.outputs.parquet_files import ParquetOutput
from cachemgr_client.outputs.staged import Staged

__all__ = ["CsvOutput", "JsonlOutput", "Output", "ParquetOutput", "Staged", "TextOutput", "json_lines"]
