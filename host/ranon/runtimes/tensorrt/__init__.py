"""NVIDIA TensorRT on Jetson: the GPU and the DLA."""
