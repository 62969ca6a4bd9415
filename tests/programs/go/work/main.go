// SPDX-License-Identifier: GPL-2.0

// Command work works in Go, in its garbage collector and in C, on two goroutines.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#include <stdlib.h>

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
static void sort_numbers(int *numbers, int count) { qsort(numbers, count, sizeof(int), compare); }
*/
import "C"

import (
	"fmt"
	"os"
	"strconv"
)

//go:noinline
func workRound() int {
	numbers := make([]C.int, 2000)
	counts := map[string]int{}
	for i := range numbers {
		numbers[i] = C.int(i * 7919 % 1009)
		counts[strconv.Itoa(int(numbers[i]))]++
	}
	C.sort_numbers(&numbers[0], C.int(len(numbers)))
	return len(counts) + int(numbers[0])
}

func main() {
	rounds, err := strconv.Atoi(os.Args[1])
	if err != nil {
		panic(err)
	}
	totals := make(chan int)
	work := func() {
		total := 0
		for round := 0; round < rounds; round++ {
			total += workRound()
		}
		totals <- total
	}
	go work()
	go work()
	fmt.Println(<-totals + <-totals)
}
