"""The classical methods, each as a backend. `methods` runs them, and `options` has their parameters."""
