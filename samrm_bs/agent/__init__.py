"""A user's own process, which acts on the batch system as the station orders."""
