package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync"
)

const (
	// A goroutine that waits for the disk keeps its processor for a while, and connections go
	// unread meanwhile. So two are added: one for the journal's writer, and one for a segment's.
	diskProcessors = 2
	// Most of the heap is buffers, which cost the collector nothing to scan, so it need not double.
	heapGrowthPercent = 40
	// An almost empty heap would be collected all the time. Memory that is never touched
	// counts towards the heap, and takes no room.
	heapFloorBytes = 32 << 20
)

var heapFloor []byte //nolint:unused // It only has to stay reachable.

// tuneRuntime suits the Go runtime to a server, except for what environment variables set.
var tuneRuntime = sync.OnceFunc(func() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + diskProcessors)
	}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(heapGrowthPercent)
		heapFloor = make([]byte, heapFloorBytes)
	}
})
