"""The descent for must-links, cannot-links and soft links."""
