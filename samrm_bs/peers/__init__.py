"""Stations as one cache: each tells its peers what it holds, and they fetch that instead of reading tape."""
