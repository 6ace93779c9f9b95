"""One module for each family of trace formats."""
