"""The standard library: rules written in the language itself."""
