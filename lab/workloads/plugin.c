// Two libraries with the same code under different names, so that one fits the other's address.
// build: plugin_a.so -shared -fPIC -DINSIDE=inside_a
// build: plugin_b.so -shared -fPIC -DINSIDE=inside_b
#include "plant.h"

FRAME static void INSIDE(long us)
{
	sleep_us(us);
	NO_TAIL_CALL();
}

void plugin_sleep(long us)
{
	INSIDE(us);
	NO_TAIL_CALL();
}
