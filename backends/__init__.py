"""The algorithms that answer a normal form, and the router that picks among them."""
