"""UniMTD as pure Flax modules: a file per idea of the paper."""
