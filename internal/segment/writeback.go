package segment

import (
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/vfs"
)

// Segments share the disk with the journal, for which every acknowledgement waits. So their
// bytes stay in the page cache through a short burst, and then go out one piece at a time.
// A commit waits behind one piece at most, and a checkpoint finds little to sync.
const (
	writebackAfter = 2 * time.Second
	writebackBytes = 8 << 20
)

// backlog is the part of a file that has been written and may not have reached the disk.
type backlog struct {
	from, to atomic.Int64
	queued   atomic.Bool

	// mu is held through a piece and through a sync. The system reports a failed
	// write only once, so a sync must know what the pieces before it were told.
	mu  vfs.Mutex
	err error
}

func (b *backlog) large() bool { return b.to.Load()-b.from.Load() >= writebackBytes }

// wrote notes that the file now ends at end.
func (f *file) wrote(end int64) {
	b := &f.backlog
	if b.to.Store(end); b.large() && !b.queued.Swap(true) {
		f.pool.writebacks.add(f)
	}
}

func (f *file) writeBackQueued() {
	f.backlog.queued.Store(false)
	f.writeBack()
}

// writeBack sends the disk the whole pieces of the backlog as it is now.
func (f *file) writeBack() {
	b, p := &f.backlog, f.pool
	if !b.large() {
		return
	}
	p.writebackMu.Lock()
	defer p.writebackMu.Unlock()
	for end := b.to.Load(); f.writePiece(end); {
	}
}

// writePiece reports whether it wrote a piece that lies before end.
func (f *file) writePiece(end int64) bool {
	b := &f.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	from := b.from.Load()
	to := from&^(writebackBytes-1) + writebackBytes
	if to > end || b.err != nil {
		return false
	}
	h, err := f.pin()
	if err != nil {
		return false // The file is no longer wanted, or its sync will meet the same error.
	}
	defer f.unpin()
	b.err = h.Writeback(from, to-from)
	b.from.Store(to)
	return true
}

// syncBacklog makes all that has been written durable.
func (f *file) syncBacklog() error {
	f.writeBack()
	b := &f.backlog
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return b.err
	}
	h, err := f.pin()
	if err != nil {
		return err
	}
	defer f.unpin()
	b.from.Store(b.to.Load())
	return h.Sync()
}
