"""Objectives: how a task wires parts together, and what it minimises."""
