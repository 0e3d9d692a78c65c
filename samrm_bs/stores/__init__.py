"""Where files come from. Each kind is found through the entry point group samrm_bs.stores."""
