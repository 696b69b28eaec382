"""The Xilinx DPU: DNNDK's .elf kernels on libn2cube, and Vitis AI's .xmodel files on VART."""
