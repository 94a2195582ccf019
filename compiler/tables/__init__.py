"""Tables from files and from Python objects, with typed access to the columns that a program uses."""
