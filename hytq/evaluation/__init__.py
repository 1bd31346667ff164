"""Returns under shift, and reports."""
