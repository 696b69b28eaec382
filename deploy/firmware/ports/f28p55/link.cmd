/* The TMS320F28P550SJ9, booting from flash. Addresses and lengths count 16-bit words. */
MEMORY
{
    BEGIN  : origin = 0x080000, length = 0x000002
    FLASH  : origin = 0x080008, length = 0x07FFF8  /* Banks 0 to 3 */
    FLASH4 : origin = 0x100000, length = 0x007FF0
    RAMM1  : origin = 0x000400, length = 0x0003F8
    RAMLS  : origin = 0x008000, length = 0x004000  /* LS0 to LS7 */
    RAMGS  : origin = 0x00C000, length = 0x008000  /* GS0 to GS3 */
    RAMLS8 : origin = 0x014000, length = 0x004000  /* LS8 and LS9 */
    RESET  : origin = 0x3FFFC0, length = 0x000002
}

SECTIONS
{
    codestart   : > BEGIN
    .text       : >> FLASH | FLASH4, ALIGN(8)
    .cinit      : > FLASH | FLASH4, ALIGN(8)
    .const      : >> FLASH | FLASH4, ALIGN(8)
    .switch     : > FLASH | FLASH4, ALIGN(8)
    .init_array : > FLASH | FLASH4, ALIGN(8)
    .reset      : > RESET, TYPE = DSECT

    .stack      : > RAMM1
    .bss        : >> RAMLS | RAMLS8
    .data       : > RAMLS | RAMLS8
    .sysmem     : > RAMLS

    /* The model gives wrong results unless its workspace is in one piece of GS RAM. */
    .rodata.tvm     : > FLASH, ALIGN(8)
    .bss.noinit.tvm : > RAMGS, ALIGN(4)

    .TI.ramfunc : LOAD = FLASH, RUN = RAMLS, ALIGN(8),
                  LOAD_START(RamfuncsLoadStart), LOAD_SIZE(RamfuncsLoadSize), LOAD_END(RamfuncsLoadEnd),
                  RUN_START(RamfuncsRunStart), RUN_SIZE(RamfuncsRunSize), RUN_END(RamfuncsRunEnd)
}
