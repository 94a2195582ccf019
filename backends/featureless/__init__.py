"""Programs with no features: a random draw where nothing is minimised, and free splits where only soft costs are."""
