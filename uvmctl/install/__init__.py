"""Puts the module on a server, keeps it current, and takes it off again.

DKMS runs a copy of `rebuild` under the system's Python, so that needs only the standard library.
"""
