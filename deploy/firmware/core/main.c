#include "ranon.h"

int main(void)
{
    ranon_port_init();
    ranon_boot();
    for (;;)
        ranon_take(ranon_port_receive());
}
