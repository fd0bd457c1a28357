"""The consistency check: neighbouring views are alike, and their parallax is regular."""
