"""`samrm sam`: SAM's web API on a loopback port, for projects and consumers that sam-submit did not start."""
