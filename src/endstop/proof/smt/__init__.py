"""The rule language in Z3's terms. Start at `encoder`."""
