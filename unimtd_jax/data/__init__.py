"""Masks, corpora, simulators and file formats."""
