"""Turns a driver tree and a kernel into nvidia-uvm.ko."""
