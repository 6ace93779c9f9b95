"""What the content guards look with. Every finder is a heuristic, and takes time in proportion to the text."""
