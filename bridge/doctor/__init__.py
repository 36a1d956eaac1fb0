"""Checks each link of an installation, and names the mend."""
