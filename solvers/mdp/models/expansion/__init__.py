"""Turns a model in formulas into sparse rows."""
