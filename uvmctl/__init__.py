"""See and steer how NVIDIA's driver places CUDA managed memory."""
