"""Follows the tracepoints of the patched module with eBPF."""
