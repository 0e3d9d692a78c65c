"""What every adapter must do, as checks that a site can run on its own cluster."""
