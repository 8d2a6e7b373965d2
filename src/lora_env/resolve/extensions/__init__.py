"""Listing the builds of the packages in `matrices/extensions/`, and the names that stand in for others."""
