"""Beam jobs that read sources, fit vocabularies and write shards."""
