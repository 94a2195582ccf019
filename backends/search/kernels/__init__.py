"""One module for each kind of term. `search.terms` lists them, and says what each must provide."""
