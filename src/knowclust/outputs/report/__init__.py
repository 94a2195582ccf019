"""Pictures of a result: for a page, for matplotlib, and for a terminal."""
