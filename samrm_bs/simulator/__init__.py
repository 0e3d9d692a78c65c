"""A virtual library, cache and batch system, which drive the same policy as the station."""
