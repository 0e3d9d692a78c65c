"""What every batch system adapter shares. Adapters are found through the group samrm_bs.adapters."""
