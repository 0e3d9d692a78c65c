"""The client side: talking to a station, submitting, and asking for files from inside a job."""

from samrm_bs.client.iterator import Files, files

__all__ = ["Files", "files"]
