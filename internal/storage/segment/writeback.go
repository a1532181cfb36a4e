package segment

import (
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
)

// Segments share the disk with the journal, for which every acknowledgement waits. So their
// bytes stay in the page cache through a short burst, and then go out one piece at a time.
// A commit waits behind one piece at most, and a checkpoint finds little to sync.
const (
	writebackAfter = 2 * time.Second
	writebackBytes = 8 << 20
	// writebackPatience is how long one file's turn may hold up the syncs of others. It may be very
	// large or may hang, and checkpoints that waited it out would be taken for stuck too.
	writebackPatience = 2 * time.Second
)

// backlog is the part of a file that has been written and may not have reached the disk.
type backlog struct {
	from, to atomic.Int64
	queued   atomic.Bool

	// mu is held through a piece and through a sync. The system reports a failed
	// write only once, so a sync must know what the pieces before it were told.
	mu  vfs.Mutex
	err error
	// uncached is the position before which the cache was last emptied.
	uncached int64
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
	if f.backlog.queued.Store(false); f.backlog.large() {
		f.writeBack(nil)
	}
}

// writeBack sends the disk the whole pieces of the backlog as it is now. It
// waits for its turn, or until outOfPatience delivers.
func (f *file) writeBack(outOfPatience <-chan time.Time) {
	p := f.pool
	select {
	case p.turn <- struct{}{}:
		p.turnBegan.Store(time.Now())
		defer func() { <-p.turn }()
	case <-outOfPatience:
	}
	for end := f.backlog.to.Load(); f.writePiece(end); {
	}
}

// patienceLeft is how much longer a sync waits for the turn.
func (p *Pool) patienceLeft() time.Duration {
	if began, ok := p.turnBegan.Load().(time.Time); ok && len(p.turn) > 0 {
		return writebackPatience - time.Since(began)
	}
	return writebackPatience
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
	f.uncache(h, to)
	return true
}

// syncBacklog makes all that has been written durable.
func (f *file) syncBacklog() error {
	b := &f.backlog
	if b.large() {
		f.writeBack(time.After(f.pool.patienceLeft()))
	}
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
	b.err = h.Sync()
	return b.err
}

// syncStaged makes the file durable up to end, without waiting for a turn. It leaves the
// file marked as unsynced, so that a checkpoint waits for this sync and hears of its failure.
func (f *file) syncStaged(end int64) error {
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
	b.from.Store(end)
	b.err = h.Sync()
	f.uncache(h, end)
	return b.err
}
