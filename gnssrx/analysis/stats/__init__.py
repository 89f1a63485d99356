"""Statistics of detector scores, shared by the study, the forecast, the audit and batches."""
