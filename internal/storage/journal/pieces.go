package journal

import (
	"cmp"
	"hash/crc32"
	"io"
	"runtime"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// A node writes one frame at a time. So a large one is put together, checksummed and written in
// pieces, one for each processor, and the disk starts on the first while the rest are copied.
// Until the sync, a crash may keep any part of a write anyway.
const (
	pieceBytesMin = 128 << 10
	piecesMin     = 4
)

// lateCopy is data that belongs at a position of a frame, and is not there yet.
type lateCopy struct {
	at   int
	data []byte
}

// frameWrite is one frame on its way to a file.
type frameWrite struct {
	buf    []byte // the header without its checksum, the payload and the padding
	pad    int
	copies []lateCopy // in order
	to     io.WriterAt
	off    int64
}

// run returns once nothing more will be written. After an error any part may have been.
func (w frameWrite) run() error {
	n := min(len(w.buf)/pieceBytesMin, max(runtime.GOMAXPROCS(0), piecesMin))
	if n < piecesMin {
		le.PutUint32(w.buf, completeRange(w.buf, checksumBytes, len(w.buf)-w.pad, w.copies))
		_, err := w.to.WriteAt(w.buf, w.off)
		return err
	}
	size := roundUp((len(w.buf) + n - 1) / n)
	n = (len(w.buf) + size - 1) / size
	p := &pieces{frameWrite: w, size: size, sums: make([]uint32, n), errs: make([]error, n)}
	p.left.Add(n)
	for range n - 1 {
		go p.work()
	}
	p.work() // A helper that starts late finds nothing to do, and nobody waits for it.
	p.left.Wait()
	// Only a lack of room may be retried, so it must not hide another failure.
	if i := slices.IndexFunc(p.errs, func(err error) bool { return err != nil && !vfs.IsNoSpace(err) }); i >= 0 {
		return p.errs[i]
	}
	return cmp.Or(p.errs...)
}

type pieces struct {
	frameWrite
	size          int
	sums          []uint32
	errs          []error
	taken, summed atomic.Int64
	left          sync.WaitGroup // counts the writes
}

func (p *pieces) work() {
	for i := int(p.taken.Add(1) - 1); i < len(p.sums); i = int(p.taken.Add(1) - 1) {
		from, to := p.summedRange(i)
		p.sums[i] = completeRange(p.buf, from, to, p.copies)
		if int(p.summed.Add(1)) == len(p.sums) { // The first piece holds the checksum of them all.
			le.PutUint32(p.buf, p.checksum())
			p.write(0)
		}
		if i > 0 {
			p.write(i)
		}
	}
}

func (p *pieces) summedRange(i int) (from, to int) {
	end := len(p.buf) - p.pad
	return min(max(i*p.size, checksumBytes), end), min((i+1)*p.size, end)
}

func (p *pieces) checksum() (sum uint32) {
	for i, next := range p.sums {
		from, to := p.summedRange(i)
		sum = extendChecksum(sum, next, to-from)
	}
	return sum
}

func (p *pieces) write(i int) {
	from := i * p.size
	_, p.errs[i] = p.to.WriteAt(p.buf[from:min(from+p.size, len(p.buf))], p.off+int64(from))
	p.left.Done()
}

// completeRange makes the copies as far as they lie in a range, and returns its checksum.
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
