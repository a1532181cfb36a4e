package segment

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// newRoomyHarness has a log that neither rolls nor flushes by itself.
func newRoomyHarness(t *testing.T) *harness {
	h := newHarness(t, 1, PoolOptions{FlushAfter: time.Hour})
	h.log.SetLimits(1<<30, 0)
	return h
}

// fillBuffer appends until a buffer has been handed over.
func (h *harness) fillBuffer() {
	for range bufferBytesMax/(16<<10) + 1 {
		check(h.t, h.append(batchOf(16<<10)))
	}
}

// stallWrites holds up the writes of batches until the result is closed.
func (h *harness) stallWrites() chan struct{} {
	gate := make(chan struct{})
	h.fs.SetHook(func(s memfs.Step) error {
		if s.Op == memfs.OpWrite && strings.HasSuffix(s.Path, LogSuffix) {
			<-gate
		}
		return nil
	})
	return gate
}

func TestAppendsAndReadsGoOnWhileAFullBufferIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newRoomyHarness(t)
		for round := range int64(2) { // The first write creates the file.
			gate := h.stallWrites()
			h.fillBuffer()
			h.writeMany(5)
			synctest.Wait()
			for range 50 {
				h.compareSome()
			}
			if got := h.pool.Stats(); got.Writes != round || got.BufferBytes != 2*bufferBytesMax {
				t.Fatalf("while the disk stalls, the pool counts %+v", got)
			}
			close(gate)
			synctest.Wait()
			if got := h.pool.Stats(); got.Writes != round+1 || got.BufferBytes != bufferBytesMax {
				t.Fatalf("afterwards the pool counts %+v", got)
			}
			check(t, h.compareAll())
		}
	})
}

func TestABufferThatCouldNotBeWrittenIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newRoomyHarness(t)
		h.fs.SetHook(func(s memfs.Step) error {
			if s.Op == memfs.OpWrite {
				return vfs.ErrNoSpace
			}
			return nil
		})
		h.fillBuffer()
		synctest.Wait()
		if err := h.log.Roll(); fault.CodeOf(err) != fault.DiskFull {
			t.Fatalf("on a full disk, a roll gave %v", err)
		}
		check(t, h.compareAll())
		h.fs.SetHook(nil)
		check(t, h.checkpoint())
		check(t, h.open(h.fs.Image(memfs.DropUnsynced, 0), PoolOptions{}))
		check(t, h.compareAll())
	})
}

func TestClosingWaitsForTheWriteUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newRoomyHarness(t)
		gate := h.stallWrites()
		h.fillBuffer()
		synctest.Wait()
		var closed atomic.Bool
		go func() { closed.Store(h.log.Close() == nil) }()
		if synctest.Wait(); closed.Load() {
			t.Error("the log closed while its file was being written")
		}
		close(gate)
		check(t, h.pool.Close())
		if synctest.Wait(); !closed.Load() || h.pool.Stats().BufferBytes != 0 {
			t.Errorf("the pool ends with %+v", h.pool.Stats())
		}
	})
}

// handing is tiny with buffers of the least size, of which some may be handed over.
func handing() PoolOptions {
	opts := tiny
	opts.FlushAfter, opts.BufferBytesMax = time.Hour, 4*bufferBytesMin
	return opts
}

// crowd makes the pool seem to have so many busy logs that each gets the least buffer.
func (h *harness) crowd() { h.pool.busyLogs.Add(4) }

func TestALogThatHandsOverItsBuffersMatchesTheModel(t *testing.T) {
	h := newHarness(t, 1, handing())
	h.crowd()
	h.log.SetLimits(20<<10, 0)
	handed := 0
	for range 1500 {
		check(t, h.step())
		if h.pool.handedBytes.Load() > 0 {
			handed++
			h.compareSome()
		}
	}
	check(t, h.compareAll())
	if handed == 0 {
		t.Error("no buffer was handed over")
	}
}
