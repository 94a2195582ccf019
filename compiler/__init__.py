"""From a syntax tree and a table to bound rules, the normal form and the verifier."""
