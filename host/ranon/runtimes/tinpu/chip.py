"""The TMS320F28P550SJ9."""

TARGET = "f28p55"
PRODUCT = "TI TMS320F28P55x"
WORD_BYTES = 2  # A C28x addresses 16-bit words, and keeps an 8-bit value in a whole one.
FLASH_BYTES = 1088 * 1024
RAM_BYTES = 132 * 1024
GS_RAM_BYTES = 64 * 1024  # A model's workspace must lie here.
# Only a simulated board has this file. On the chip the firmware counts.
SIMULATED_INTERRUPTS = "/sys/ranon/f28p55/npu_interrupts"
