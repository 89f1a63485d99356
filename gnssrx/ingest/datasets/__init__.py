"""Manifests of labelled data sets, and readers for the layouts of public ones."""
