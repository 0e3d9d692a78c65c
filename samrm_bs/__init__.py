"""Co-allocation of CPU, disk cache and tape for batch jobs."""
