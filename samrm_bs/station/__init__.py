"""The service that owns one cache and one ledger, and carries out the policy's actions."""
