"""Talks to the patched module: policies, rules and counters."""
