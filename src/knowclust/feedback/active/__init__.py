"""Active selection of pairwise constraints: which pair to ask about, and what the answers say of every row."""
