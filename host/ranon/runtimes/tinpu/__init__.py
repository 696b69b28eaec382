"""The NPU of TI's F28P55x microcontrollers, reached through a serial bridge."""
