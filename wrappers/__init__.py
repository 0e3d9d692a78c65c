"""What stands between a user's program and the batch system: sam-submit and the job wrapper."""
