"""The k-means engine: one outer search over descents that each keep some kinds of rule."""
