"""Delimited text and Parquet tables: observables, scores and streamed rows."""
