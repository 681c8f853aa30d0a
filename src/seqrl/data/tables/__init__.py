"""Logs kept as tables: delimited text, spreadsheets, Parquet, JSON Lines and data frames.

Libraries turn each into Arrow columns, which are streamed into arrays. Read `reader.py` first.
"""
