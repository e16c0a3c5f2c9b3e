"""The recurrent prediction-update filter."""
