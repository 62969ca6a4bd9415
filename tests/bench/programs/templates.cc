// SPDX-License-Identifier: GPL-2.0
// A unit of ordinary C++ with much inlined code. It exports nothing, so a program can be linked
// from many copies of it. Each works for a moment when the program starts.
#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

template <int N> struct Item {
	unsigned key;
	std::string name;

	bool operator<(const Item &other) const { return key < other.key; }
};

volatile size_t result;

template <int N> [[gnu::noinline]] void work()
{
	std::vector<Item<N>> items;
	std::map<Item<N>, int> counts;
	std::unordered_map<std::string, Item<N>> by_name;
	unsigned random = N;

	for (int i = 0; i < 300; i++) {
		random = random * 1103515245 + 12345;
		items.push_back({random >> 20, std::to_string(random)});
	}
	std::sort(items.begin(), items.end());
	for (const auto &item : items) {
		counts[item]++;
		by_name.emplace(item.name, item);
	}
	result = counts.size() + by_name.size();
}

template <int... N> void work_for_a_moment(std::integer_sequence<int, N...>)
{
	using namespace std::chrono;

	for (auto end = steady_clock::now() + 100ms; steady_clock::now() < end;)
		(work<N>(), ...);
}

[[gnu::constructor]] void start()
{
	work_for_a_moment(std::make_integer_sequence<int, 6>());
}

} // namespace

[[gnu::weak]] int main()
{
}
