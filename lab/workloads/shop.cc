// C++ names for the function profiler. With an argument, an exception passes through Cart::add.
#include "plant.h"
#include <stdexcept>

namespace shop
{
struct Cart {
	long total = 0;
	void add(int price);
	void add(double price);
};

FRAME void Cart::add(int price)
{
	if (price < 0)
		throw std::range_error("a negative price");
	total += price;
}

FRAME void Cart::add(double price)
{
	total += (long)price;
}
}

int main(int argc, char **)
{
	shop::Cart cart;
	for (int i = 0; i < 3; i++)
		cart.add(i);
	cart.add(2.5);
	try {
		cart.add(argc > 1 ? -1 : 1);
	} catch (const std::range_error &) {
		truth("caught", 1);
	}
	return 0;
}
