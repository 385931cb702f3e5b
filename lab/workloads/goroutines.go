// Goroutines that sleep, change threads, grow their stacks and panic. The test that runs it builds it.
//
// Each of 200 goroutines calls handle, which calls descend 21 deep and sleeps for 20 ms at the bottom.
// Each then calls risky, which panics in every second one.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

var total, recovered int64

//go:noinline
func descend(depth int) int {
	// A large frame makes the stack grow several times on the way down.
	var frame [200]int
	frame[depth] = 1
	if depth == 0 {
		time.Sleep(20 * time.Millisecond)
		runtime.Gosched()
		return 0
	}
	return descend(depth-1) + frame[depth]
}

//go:noinline
func handle() {
	if descend(20) != 20 {
		os.Exit(99)
	}
}

//go:noinline
func risky(fails bool) {
	if fails {
		panic("a bad request")
	}
}

//go:noinline
func guard(fails bool) {
	defer func() {
		if recover() != nil {
			atomic.AddInt64(&recovered, 1)
		}
	}()
	risky(fails)
}

func main() {
	runtime.GOMAXPROCS(4)
	var group sync.WaitGroup
	for i := 0; i < 200; i++ {
		group.Add(1)
		go func(fails bool) {
			start := time.Now()
			handle()
			atomic.AddInt64(&total, int64(time.Since(start)))
			guard(fails)
			group.Done()
		}(i%2 == 0)
	}
	group.Wait()
	fmt.Fprintf(os.Stderr, "truth handle_ns %d\ntruth recovered %d\n", total, recovered)
}
