"""From text to a syntax tree, and the errors that point back into the text."""
