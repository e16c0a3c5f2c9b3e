"""Recordings of any size to windows, through a model, and back."""
