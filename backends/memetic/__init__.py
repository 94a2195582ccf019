"""What all local searches share: weighted points, distances, seeding, and the memetic search over local optima."""
