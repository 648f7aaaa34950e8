// client-go's rate-limiting work queue, driven as a controller drives it.
//
// usage: client-go KEYS EVENTS FAILURES BASE_MS WORKERS REST_MS
//
// With a rest, it ends once each key has failed, and reads its memory after the rest.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/client-go/util/workqueue"
)

func number(text string) int {
	value, err := strconv.Atoi(text)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func cpuNanos() int64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return usage.Utime.Nano() + usage.Stime.Nano()
}

// Garbage is collected and given back first, so that only what the queue holds is counted.
func residentBytes() int {
	debug.FreeOSMemory()
	fields, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		log.Fatal(err)
	}
	return number(strings.Fields(string(fields))[1]) * os.Getpagesize()
}

func main() {
	if len(os.Args) != 7 {
		log.Fatal("usage: client-go KEYS EVENTS FAILURES BASE_MS WORKERS REST_MS")
	}
	keys, events, failures := make([]string, number(os.Args[1])), number(os.Args[2]), number(os.Args[3])
	base := time.Duration(number(os.Args[4])) * time.Millisecond
	workers, rest := number(os.Args[5]), time.Duration(number(os.Args[6]))*time.Millisecond
	for n := range keys {
		keys[n] = fmt.Sprintf("ns-%d/object-%d", n%100, n)
	}

	limiter := workqueue.NewTypedItemExponentialFailureRateLimiter[string](base, 2*time.Hour)
	queue := workqueue.NewTypedRateLimitingQueue(limiter)
	var runs atomic.Int64
	for worker := 0; worker < workers; worker++ {
		go func() {
			for {
				key, _ := queue.Get()
				if failures > 0 && queue.NumRequeues(key) < failures {
					queue.AddRateLimited(key)
				} else {
					queue.Forget(key)
				}
				queue.Done(key)
				runs.Add(1)
			}
		}()
	}

	leastRuns := len(keys) * (failures + 1)
	resident, cpu := residentBytes(), cpuNanos()
	for n := 0; n < events; n++ {
		key := keys[n%len(keys)]
		if rest > 0 {
			// Every peer's memory includes its own copy of each key.
			key, leastRuns = strings.Clone(key), len(keys)
		}
		queue.Add(key)
	}
	for runs.Load() < int64(leastRuns) || queue.Len() > 0 {
		time.Sleep(5 * time.Millisecond)
	}
	cpu = cpuNanos() - cpu
	time.Sleep(rest)
	fmt.Printf(`{"cpu_nanos":%d,"bytes":%d,"runs":%d}`+"\n", cpu, max(0, residentBytes()-resident), runs.Load())
	runtime.KeepAlive(keys)
}
