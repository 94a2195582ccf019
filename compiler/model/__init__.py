"""The normal form: all that a backend sees of a program. It knows no particular kind of rule; `terms` has those."""
