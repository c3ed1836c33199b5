"""Typed settings of parts and tasks. They import no torch, so checking a config and preparing data start at once."""
