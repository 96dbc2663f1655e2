"""Gives each job its profile, tunes it live, and lets users choose one for their own jobs."""

from pathlib import Path

PROFILES = Path("/etc/uvmctl/profiles")
SOCKET = Path("/run/uvmctld/socket")
STATE = Path("/var/lib/uvmctld")
