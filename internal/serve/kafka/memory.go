package kafka

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	// A connection reads into a shared buffer, which takes several requests in one system
	// call. While all of those are in use it reads into a small one.
	sharedBufferBytes = 128 << 10
	sharedBuffersMax  = 256
	smallBufferBytes  = 2 << 10

	// A request over decodedFreeBytes is charged decodedFactor times its size while its
	// handler runs, which is about what a list of partitions takes once decoded.
	decodedFreeBytes = 2 << 10
	decodedFactor    = 16
	decodedBytesMax  = 128 << 20

	// Buffers of up to 1<<pooledBitsMax bytes are reused.
	pooledBitsMin = 9
	pooledBitsMax = 23
)

// buffer is a reusable byte slice.
type buffer struct{ b []byte }

var (
	bufferPools [pooledBitsMax + 1]sync.Pool
	// A sync.Pool keeps a buffer for each processor, even for one client. So one large buffer
	// of each size, 16 MiB in all, is kept here and tried first.
	keptBuffers [pooledBitsMax + 1]atomic.Pointer[buffer]
)

// bufferBytes returns the capacity that getBuffer gives for n.
func bufferBytes(n int) int {
	if n > 1<<pooledBitsMax {
		return n
	}
	return 1 << bits.Len(uint(max(n, 1<<pooledBitsMin)-1))
}

// getBuffer returns an empty buffer with room for n bytes.
func getBuffer(n int) *buffer {
	n = bufferBytes(n)
	if n <= 1<<pooledBitsMax {
		class := bits.Len(uint(n)) - 1
		if n > sharedBufferBytes {
			if buf := keptBuffers[class].Swap(nil); buf != nil {
				return buf
			}
		}
		if buf, ok := bufferPools[class].Get().(*buffer); ok {
			return buf
		}
	}
	return &buffer{make([]byte, 0, n)}
}

// release gives the buffer up. One that append has grown to an odd size is dropped.
func (buf *buffer) release() {
	if n := cap(buf.b); n == bufferBytes(n) && n <= 1<<pooledBitsMax {
		buf.b = buf.b[:0]
		if class := bits.Len(uint(n)) - 1; n <= sharedBufferBytes || !keptBuffers[class].CompareAndSwap(nil, buf) {
			bufferPools[class].Put(buf)
		}
	}
}
