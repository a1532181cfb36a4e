package main

import (
	"os"
	"runtime"
	"sync"
)

const (
	// A goroutine that waits for the disk keeps its processor for a while, and connections go
	// unread meanwhile. The journal's writer and a segment's each get one to keep.
	diskProcessors = 2
	// The collector runs each time that the heap doubles, which for an almost empty heap is
	// all the time. Memory that is never touched counts towards the heap and takes no room.
	heapFloorBytes = 12 << 20
)

var heapFloor []byte

// tuneRuntime suits the Go runtime to a server, except where the environment has its own say.
var tuneRuntime = sync.OnceFunc(func() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + diskProcessors)
	}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		heapFloor = make([]byte, heapFloorBytes)
	}
})
