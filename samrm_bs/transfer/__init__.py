"""Copy, check and flush files, in the station or in batch jobs."""
