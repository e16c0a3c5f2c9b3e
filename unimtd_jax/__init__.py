"""UniMTD."""
