package segment

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// withBacklog runs test on a log that has just been given a little over so many pieces.
func withBacklog(t *testing.T, pieces int, hook func() error, test func(*harness)) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1, PoolOptions{})
		h.log.SetLimits(1<<30, 0)
		h.fs.SetHook(func(step memfs.Step) error {
			if step.Op == memfs.OpWriteback {
				return hook()
			}
			return nil
		})
		for b := batchOf(1 << 20); h.log.Size() < int64(pieces)*writebackBytes; {
			check(t, h.log.Append(b, h.log.End(), 0, 0))
		}
		test(h)
	})
}

func TestWritebackWaitsOutABurstAndGoesPieceByPiece(t *testing.T) {
	var pieces atomic.Int32
	slow := func() error { pieces.Add(1); time.Sleep(time.Second); return nil }
	withBacklog(t, 3, slow, func(h *harness) {
		time.Sleep(writebackAfter - time.Second/2)
		for _, want := range []int32{0, 1, 2, 3, 3} {
			if got := pieces.Load(); got != want {
				h.t.Fatalf("%d pieces have begun, want %d", got, want)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestACheckpointSendsTheBacklogInPiecesToo(t *testing.T) {
	var pieces atomic.Int32
	withBacklog(t, 2, func() error { pieces.Add(1); return nil }, func(h *harness) {
		check(h.t, h.checkpoint())
		byCheckpoint := pieces.Load()
		if time.Sleep(2 * writebackAfter); byCheckpoint != 2 || pieces.Load() != 2 {
			h.t.Fatalf("the checkpoint sent %d pieces and %d went in all, want 2 and 2", byCheckpoint, pieces.Load())
		}
	})
}

// The system reports a failed write once, so the sync after it would succeed.
func TestAFailedWritebackFailsTheCheckpoint(t *testing.T) {
	for name, wait := range map[string]time.Duration{"before it": 0, "during it": writebackAfter + time.Second/2, "after it": 2 * writebackAfter} {
		t.Run(name, func(t *testing.T) {
			var failed atomic.Bool
			failOnce := func() error {
				if time.Sleep(time.Second); failed.Swap(true) {
					return nil
				}
				return memfs.ErrInjected
			}
			withBacklog(t, 1, failOnce, func(h *harness) {
				time.Sleep(wait)
				if err := h.checkpoint(); !errors.Is(err, memfs.ErrInjected) || !errors.Is(err, fault.Storage) {
					h.t.Fatalf("the checkpoint gave %v", err)
				}
			})
		})
	}
}

// One partition's trouble must not have the checkpoints of the rest reported as stuck.
func TestACheckpointDoesNotWaitLongForAnotherLogsWriteback(t *testing.T) {
	var began atomic.Bool
	hangOnce := func() error {
		if !began.Swap(true) {
			time.Sleep(time.Minute)
		}
		return nil
	}
	withBacklog(t, 1, hangOnce, func(h *harness) {
		time.Sleep(writebackAfter + time.Second)
		other := New(h.fs, dir+"-other", h.pool)
		defer other.Close()
		for b := batchOf(1 << 20); other.Size() < 4*writebackBytes; {
			check(h.t, other.Append(b, other.End(), 0, 0))
		}
		cp, err := other.Checkpoint()
		check(h.t, err)
		start := time.Now()
		_, err = cp.Sync()
		if check(h.t, err); time.Since(start) > writebackPatience {
			h.t.Errorf("the checkpoint took %v", time.Since(start))
		}
	})
}
