"""Facility location: which sites to open as centres, and which rows each serves."""
