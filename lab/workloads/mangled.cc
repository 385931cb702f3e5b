// Sleeps inside a C++ method.
#include "plant.h"

namespace shop {
struct Cart {
	FRAME void check_out(int ms)
	{
		sleep_ms(ms);
		NO_TAIL_CALL();
	}
};
}

int main()
{
	shop::Cart().check_out(5);
}
