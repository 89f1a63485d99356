"""Attack detection, score statistics, the gap forecast and study, the audit and batches."""
