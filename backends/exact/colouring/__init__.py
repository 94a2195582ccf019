"""Graph colouring. These modules know graphs only, and nothing of a model."""
