"""The two fast paths for the sum of squares: no rules but must-links, and only bounds on the clusters' sizes."""
