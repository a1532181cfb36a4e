package journal

import (
	"hash/crc32"
	"runtime"
	"sort"
	"sync"
	"sync/atomic"
)

// Only one write is under way on a node, so a large frame is copied together and checksummed in
// pieces, on every processor that is free. Each piece is summed while it is still in the cache.
const (
	pieceBytes = 128 << 10
	piecesMin  = 4
)

// lateCopy is data that belongs at a position of a frame, and is not there yet.
type lateCopy struct {
	at   int
	data []byte
}

// complete makes the copies, which are in order, and returns the checksum of buf[from:].
func complete(buf []byte, from int, copies []lateCopy) uint32 {
	if len(buf)-from < piecesMin*pieceBytes {
		return completeRange(buf, from, len(buf), copies)
	}
	p := &pieces{buf: buf, from: from, copies: copies, sums: make([]uint32, (len(buf)-from+pieceBytes-1)/pieceBytes)}
	p.left.Add(len(p.sums))
	for range min(len(p.sums), runtime.GOMAXPROCS(0)) - 1 {
		go p.work()
	}
	p.work() // A helper that starts late finds nothing to do, and nobody waits for it.
	p.left.Wait()
	sum := uint32(0)
	for i, next := range p.sums {
		sum = extendChecksum(sum, next, min(pieceBytes, len(buf)-from-i*pieceBytes))
	}
	return sum
}

type pieces struct {
	buf    []byte
	from   int
	copies []lateCopy
	sums   []uint32
	taken  atomic.Int64
	left   sync.WaitGroup
}

func (p *pieces) work() {
	for i := int(p.taken.Add(1) - 1); i < len(p.sums); i = int(p.taken.Add(1) - 1) {
		from := p.from + i*pieceBytes
		p.sums[i] = completeRange(p.buf, from, min(from+pieceBytes, len(p.buf)), p.copies)
		p.left.Done()
	}
}

func completeRange(buf []byte, from, to int, copies []lateCopy) uint32 {
	first := sort.Search(len(copies), func(i int) bool { return copies[i].at+len(copies[i].data) > from })
	for _, c := range copies[first:] {
		if c.at >= to {
			break
		}
		start := max(c.at, from)
		copy(buf[start:to], c.data[start-c.at:])
	}
	return crc32.Checksum(buf[from:to], castagnoli)
}

// extendChecksum returns the checksum of two runs of bytes, from that of each and the second's
// length. That is first times x^(8n), plus second, modulo the polynomial.
func extendChecksum(first, second uint32, n int) uint32 {
	for power := uint32(1) << (31 - 8); n > 0; n, power = n>>1, multiply(power, power) {
		if n&1 != 0 {
			first = multiply(first, power)
		}
	}
	return first ^ second
}

// multiply works on polynomials whose highest bit stands for x^0, as a checksum's does.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
