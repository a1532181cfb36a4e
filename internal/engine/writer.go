package engine

import (
	"runtime"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// writtenMax batches may wait to be finished before the writer waits too.
const writtenMax = 2

// Batch is the records of one write and sync of the journal.
type Batch[T any] struct {
	journal.Batch
	Items []T         // whatever the driver keeps with the records
	Start journal.Pos // of the first record
	Err   error       // why it was not written; the journal has then failed for good

	staged chan struct{} // if not nil, closed once its large entries are durable in their shards' files
}

// End returns the position after the last record.
func (b *Batch[T]) End() journal.Pos { return b.Start + journal.Pos(b.Len()) }

// WriterConfig ties a Writer to its driver. Any function but Rules may be nil. All but Finish
// are called with Lock held, and must not wait.
type WriterConfig[T any] struct {
	// Checkpointer has the journal, and the shards that may stage their entries.
	Checkpointer *Checkpointer
	// Rules returns the version of the rules that the data directory records.
	Rules func() uint16
	// Lock is the driver's lock, which guards the Writer too.
	Lock sync.Locker
	// RetryEvery is how often a write that finds no room is tried again.
	RetryEvery time.Duration
	// KeepBytes is the largest buffer that is kept for a later batch.
	KeepBytes int

	// Taken says that a write has taken the filling batch, so an empty one is filling.
	Taken func()
	// Blocked says that a write has failed and will be tried again.
	Blocked func()
	// Written is given each batch as soon as it is durable or has failed.
	Written func(*Batch[T])
	// Finish is then given each batch, in order and one at a time, while later ones are written.
	Finish func(*Batch[T])
}

// Writer is the one writer of a node's journal. It writes and syncs one batch while the next
// fills, and keeps trying while the disk is full. The caller of every method but Close holds
// the driver's lock.
//
// Writing and finishing are roles that one goroutine at a time has: a worker, or a caller of
// Commit. A goroutine with nothing more to write finishes its batch itself, which saves a hand-off.
type Writer[T any] struct {
	cfg           WriterConfig[T]
	k             *Checkpointer
	soleProcessor bool
	work          chan role
	workers       sync.WaitGroup
	progress      sync.Cond // a batch has been finished

	filling  *Batch[T]
	ahead    *Batch[T] // taken, and being staged while the one before it is
	retrying *Batch[T] // taken, and to be written again
	written  []*Batch[T]
	spare    []*Batch[T]

	durable         journal.Pos
	blocked         error
	taken, finished uint64 // batches
	ticks           int64  // since the current write began

	writing, finishing bool
	closing, closed    bool
}

type role bool

const (
	roleWrite  role = false
	roleFinish role = true
)

// NewWriter starts a writer at the journal's end.
func NewWriter[T any](cfg WriterConfig[T]) *Writer[T] {
	end := cfg.Checkpointer.journal.End()
	w := &Writer[T]{
		cfg: cfg, k: cfg.Checkpointer, filling: &Batch[T]{Start: end}, durable: end, soleProcessor: runtime.GOMAXPROCS(0) == 1,
		work: make(chan role, 2), // one of each role, so a send never blocks
	}
	w.progress.L = cfg.Lock
	w.workers.Go(w.runWorker)
	if cfg.Finish != nil {
		w.workers.Go(w.runWorker)
	}
	return w
}

func (w *Writer[T]) runWorker() {
	for role := range w.work {
		w.cfg.Lock.Lock()
		if role == roleFinish || w.writeBatches(false) {
			w.finishBatches(false)
		}
		w.cfg.Lock.Unlock()
	}
}

// Filling returns the batch to add records to. It is the caller's until the lock is released.
func (w *Writer[T]) Filling() *Batch[T] { return w.filling }

// End returns the position of the next record.
func (w *Writer[T]) End() journal.Pos { return w.filling.End() }

// Durable returns the position up to which records are synced, or with SyncNever written.
func (w *Writer[T]) Durable() journal.Pos { return w.durable }

// Blocked returns why the current write is being retried, or nil. Later records have their
// positions already, so that write cannot be refused. The driver refuses new proposals instead.
func (w *Writer[T]) Blocked() error { return w.blocked }

// Dispatch starts to write the filling batch, and does not wait for it.
func (w *Writer[T]) Dispatch() {
	if w.writing {
		w.stageAhead()
	} else if w.waiting() && !w.closed {
		w.writing = true
		w.work <- roleWrite
	}
}

// waiting reports whether there is a batch to write.
func (w *Writer[T]) waiting() bool { return w.filling.Len() > 0 || w.ahead != nil }

// stageAhead takes a large batch before the writer is free for it, so that the disk has its
// staged bytes to write while the batch before it is synced.
func (w *Writer[T]) stageAhead() {
	if w.ahead == nil && w.filling.Len() >= w.k.cfg.BatchBytesMax && w.blocked == nil && w.k.staging.following.Load() {
		w.ahead = w.takeFilling()
	}
}

// Commit is Dispatch, except that an idle writer writes and finishes the batch on the calling
// goroutine. It releases the lock meanwhile.
func (w *Writer[T]) Commit() {
	if w.soleProcessor && w.takenWhileYielding() {
		return
	}
	if w.filling.Len() == 0 || w.writing || w.finishing || w.closed {
		w.Dispatch()
		return
	}
	if w.writing = true; w.writeBatches(true) {
		w.finishBatches(true)
	}
}

// takenWhileYielding lets other goroutines add to the filling batch, which they cannot while
// the caller has the only processor. It reports whether one of them has taken that batch.
func (w *Writer[T]) takenWhileYielding() bool {
	taken := w.taken
	w.cfg.Lock.Unlock()
	runtime.Gosched()
	w.cfg.Lock.Lock()
	return w.taken != taken
}

// Drain returns once every record added so far is finished. It releases the lock meanwhile.
func (w *Writer[T]) Drain() {
	target := w.taken
	if w.filling.Len() > 0 && !w.closed {
		target++
	}
	for w.Dispatch(); w.finished < target; {
		w.progress.Wait()
	}
}

// Tick counts one tick of the driver's, and returns how many the current write has lasted.
func (w *Writer[T]) Tick() int64 {
	if !w.writing {
		return 0
	}
	w.ticks++
	return w.ticks
}

// Shrink frees the buffers above keepBytes, if the writer is idle.
func (w *Writer[T]) Shrink(keepBytes int) {
	if w.writing || w.filling.Len() > 0 {
		return
	}
	w.filling.Reset(keepBytes)
	for _, b := range w.spare {
		b.Reset(keepBytes)
	}
}

// StopRetrying makes a write that finds no room fail the journal. It is for a driver that is closing.
func (w *Writer[T]) StopRetrying() { w.closing = true }

// Close finishes every batch and ends the workers. The caller does not hold the lock.
func (w *Writer[T]) Close() {
	w.cfg.Lock.Lock()
	w.StopRetrying()
	for w.filling.Len() > 0 || w.finished < w.taken {
		w.Drain()
	}
	w.closed = true
	w.cfg.Lock.Unlock()
	close(w.work)
	w.workers.Wait()
}

// writeBatches has the writing role until nothing is left to write, or for one batch if once
// is set. It reports whether the caller has been given the finishing role.
func (w *Writer[T]) writeBatches(once bool) (finish bool) {
	for {
		b := w.take()
		if !w.write(b) {
			w.retrying = b
			if once { // The caller may have a deadline.
				w.work <- roleWrite
				return false
			}
			w.cfg.Lock.Unlock()
			time.Sleep(w.cfg.RetryEvery)
			w.cfg.Lock.Lock()
			continue
		}
		if w.cfg.Written != nil {
			w.cfg.Written(b)
		}
		if w.cfg.Finish == nil {
			w.recycle(b)
		} else {
			w.written = append(w.written, b)
			finish, w.finishing = !w.finishing, true
		}
		if once || !w.waiting() {
			w.writing, w.ticks = false, 0
			w.Dispatch()
			return finish
		}
		if finish {
			w.work <- roleFinish
		}
	}
}

// take returns the next batch to write.
func (w *Writer[T]) take() *Batch[T] {
	if b := w.retrying; b != nil {
		w.retrying = nil
		return b
	}
	for len(w.written) >= writtenMax {
		w.progress.Wait()
	}
	b := w.ahead
	if w.ahead, w.ticks = nil, 0; b == nil {
		b = w.takeFilling()
	}
	w.stageAhead()
	return b
}

// takeFilling ends the filling batch, and starts to stage it.
func (w *Writer[T]) takeFilling() *Batch[T] {
	b := w.filling
	if n := len(w.spare); n > 0 {
		w.filling, w.spare = w.spare[n-1], w.spare[:n-1]
	} else {
		w.filling = new(Batch[T])
	}
	w.filling.Start = b.End()
	if w.k.cfg.Stages(w.cfg.Rules()) && w.k.journal.Err() == nil {
		b.staged = w.k.staging.begin(&b.Batch, b.Start)
	}
	if w.taken++; w.cfg.Taken != nil {
		w.cfg.Taken()
	}
	return b
}

// write makes one attempt, and returns false if b must be written again.
func (w *Writer[T]) write(b *Batch[T]) bool {
	w.cfg.Lock.Unlock()
	err := w.store(b)
	w.k.staging.blocked.Store(err != nil)
	w.cfg.Lock.Lock()
	switch {
	case err == nil:
		w.durable, w.blocked = b.End(), nil
		return true
	case w.closing || w.k.journal.Err() != nil:
		b.Err, w.blocked = w.k.journal.Abandon(err), nil
		return true
	case w.blocked == nil:
		w.k.cfg.Log.Error("the journal cannot write, and keeps trying", "error", err)
	}
	if w.blocked = err; !IsDiskFull(err) {
		w.blocked = fault.New(fault.Storage, "the journal cannot open its next file: %v", err)
	}
	if w.cfg.Blocked != nil {
		w.cfg.Blocked()
	}
	return false
}

// store does all the I/O that makes a batch durable, with no lock held. After an error
// that has not failed the journal, it is called again with the same batch.
func (w *Writer[T]) store(b *Batch[T]) error {
	if b.staged != nil {
		<-b.staged
	}
	return w.k.journal.Write(&b.Batch)
}

// finishBatches has the finishing role until nothing is left to finish, or for one batch if once is set.
func (w *Writer[T]) finishBatches(once bool) {
	for {
		b := w.written[0]
		w.written = append(w.written[:0], w.written[1:]...)
		w.cfg.Lock.Unlock()
		w.cfg.Finish(b)
		clear(b.Items) // Here, since it takes time and needs no lock.
		b.Items = b.Items[:0]
		w.cfg.Lock.Lock()
		w.recycle(b)
		if len(w.written) == 0 {
			w.finishing = false
			return
		}
		if once {
			w.work <- roleFinish
			return
		}
	}
}

func (w *Writer[T]) recycle(b *Batch[T]) {
	clear(b.Items)
	b.Items, b.Err, b.staged = b.Items[:0], nil, nil
	b.Reset(w.cfg.KeepBytes)
	w.spare = append(w.spare, b)
	w.finished++
	w.progress.Broadcast()
}
