"""Semi-supervised learning of the space that `metric learned` clusters in. It works on arrays, and knows no rule."""
