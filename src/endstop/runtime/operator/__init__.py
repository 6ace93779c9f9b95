"""What people do to runs from outside them."""
