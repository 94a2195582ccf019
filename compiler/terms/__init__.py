"""One module for each kind of rule. `model.term` has the interface that they share."""
