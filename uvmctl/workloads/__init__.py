"""Access streams, and the workloads that make them."""
