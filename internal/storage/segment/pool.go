package segment

import (
	"cmp"
	"log/slog"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// PoolOptions bound what a node's logs share. A zero field takes its default.
type PoolOptions struct {
	// OpenFilesMax is how many files stay open. Beyond it the least recently used is
	// closed, and reads are copied so that they pin nothing. The default is 2048.
	OpenFilesMax int
	// BufferBytesMax is the memory in which appended batches gather. Full buffers may take a quarter
	// more while they are written. Beyond either an append writes at once. The default is 16 MiB.
	BufferBytesMax int
	// FlushAfter is the longest that a batch waits in memory. The default is half a
	// second. If negative, it waits for more batches, a roll or a checkpoint,
	// and nothing is written in the background.
	FlushAfter time.Duration
	// MarkInterval is the distance in bytes between seek index entries. The default is 32 KiB.
	MarkInterval int64
	// ReadOnly opens files for reading only, so that a copy that cannot be written can be checked.
	ReadOnly bool
	// Log hears of rebuilt indexes. The default discards.
	Log *slog.Logger
}

const (
	bufferBytesMin = 2 << 10
	// A log writes once it has this much, since a larger write is no cheaper for each byte.
	bufferBytesMax = 128 << 10
)

// Pool holds the open files and write buffers of all the logs of a node.
type Pool struct {
	opts PoolOptions

	bufferBytes, handedBytes               atomic.Int64
	busyLogs                               atomic.Int64 // logs that are waiting in flushes
	writes                                 atomic.Int64
	rebuilds                               atomic.Int64
	checkedBytes                           atomic.Int64
	stagedBytes, adoptedBytes, copiedBytes atomic.Int64
	damaged                                chan struct{}
	syncedDirs                             sync.Map // directories above those of logs, whose names are durable

	handing sync.WaitGroup
	writers chan struct{} // has a token for each handover that the pool is writing

	flushes    later[*Log]
	writebacks later[*file]
	turn       chan struct{} // full while a file's backlog is written out
	turnBegan  atomic.Value  // a time.Time

	mu     sync.Mutex
	idle   file // head of the ring of open, unpinned files; idle.next is the oldest
	open   int
	pinned int
}

// PoolStats describe a Pool.
type PoolStats struct {
	OpenFiles      int
	PinnedFiles    int
	BufferBytes    int64
	Writes         int64 // calls that wrote batches
	IndexesRebuilt int64
	CheckedBytes   int64 // read only to be checked before they were sent
	// StagedBytes were written ahead of their entries. Appends found AdoptedBytes in place,
	// and CopiedBytes were staged in vain, so that whatever was stored of them was written again.
	StagedBytes, AdoptedBytes, CopiedBytes int64
}

// NewPool returns a pool, which owns no goroutine while its logs are idle.
func NewPool(opts PoolOptions) *Pool {
	opts.OpenFilesMax = cmp.Or(opts.OpenFilesMax, 2048)
	opts.BufferBytesMax = cmp.Or(opts.BufferBytesMax, 16<<20)
	opts.FlushAfter = cmp.Or(opts.FlushAfter, 500*time.Millisecond)
	opts.MarkInterval = cmp.Or(opts.MarkInterval, 32<<10)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	p := &Pool{opts: opts, turn: make(chan struct{}, 1), damaged: make(chan struct{}, 1)}
	p.writers = make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))
	p.flushes.after, p.flushes.visit = opts.FlushAfter, p.flushWaiting
	p.writebacks.after, p.writebacks.visit = writebackAfter, (*file).writeBackQueued
	p.idle.prev, p.idle.next = &p.idle, &p.idle
	return p
}

// Stats returns the pool's use at this moment.
func (p *Pool) Stats() PoolStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return PoolStats{
		OpenFiles:      p.open,
		PinnedFiles:    p.pinned,
		BufferBytes:    p.bufferBytes.Load() + p.handedBytes.Load(),
		Writes:         p.writes.Load(),
		IndexesRebuilt: p.rebuilds.Load(),
		CheckedBytes:   p.checkedBytes.Load(),
		StagedBytes:    p.stagedBytes.Load(),
		AdoptedBytes:   p.adoptedBytes.Load(),
		CopiedBytes:    p.copiedBytes.Load(),
	}
}

// Close waits for background work. Close the logs first.
func (p *Pool) Close() error {
	p.handing.Wait()
	p.flushes.close()
	p.writebacks.close()
	return nil
}

// flushLater has l's buffer written within FlushAfter.
func (p *Pool) flushLater(l *Log) {
	if p.opts.FlushAfter >= 0 && p.flushes.add(l) {
		p.busyLogs.Add(1)
	}
}

func (p *Pool) flushWaiting(l *Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flushQueued = false
	p.busyLogs.Add(-1)
	if l.err == nil {
		_ = l.flush() // The buffer stays, and the next append or checkpoint meets the failure.
	}
}

// share is the largest buffer that one log may have. Without it the first logs would
// take the whole budget, and the rest would write each batch by itself.
func (p *Pool) share() int {
	even := int64(p.opts.BufferBytesMax) / max(p.busyLogs.Load(), 1)
	return 1 << (bits.Len64(uint64(min(max(even, bufferBytesMin), bufferBytesMax))) - 1)
}

// growBuffer returns a buffer with b's contents and room for size bytes in all, which
// takes b's place in the budget. If the budget is spent it returns nil and leaves b alone.
func (p *Pool) growBuffer(b *buffer, size int) *buffer {
	extra := int64(bufferBytesMin<<sizeClass(size) - cap(b.bytes()))
	if p.bufferBytes.Add(extra) > int64(p.opts.BufferBytesMax) {
		p.bufferBytes.Add(-extra)
		return nil
	}
	grown := getBuffer(size)
	grown.data = append(grown.data, b.bytes()...)
	b.release()
	return grown
}

func (p *Pool) freeBuffer(b *buffer) {
	p.bufferBytes.Add(-int64(cap(b.bytes())))
	b.release()
}

// buffer is reusable memory. A nil buffer is empty.
type buffer struct{ data []byte }

// buffers has a pool for each power of two from bufferBytesMin to bufferBytesMax.
var buffers [7]sync.Pool

func sizeClass(size int) int { return bits.Len(uint(max(size, 1)-1) / bufferBytesMin) }

// getBuffer returns an empty buffer with room for size bytes.
func getBuffer(size int) *buffer {
	if size > bufferBytesMax {
		return &buffer{make([]byte, 0, size)}
	}
	class := sizeClass(size)
	if b, ok := buffers[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{make([]byte, 0, bufferBytesMin<<class)}
}

func (b *buffer) bytes() []byte {
	if b == nil {
		return nil
	}
	return b.data
}

func (b *buffer) release() {
	if b != nil && cap(b.data) <= bufferBytesMax {
		b.data = b.data[:0]
		buffers[sizeClass(cap(b.data))].Put(b)
	}
}
