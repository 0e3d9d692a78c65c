"""One module for each batch system."""
