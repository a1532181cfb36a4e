package cleaner

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func (r *replica) step() {
	producer := r.rng.Int64N(4) - 1
	switch n := r.rng.IntN(100); {
	case n < 50:
		pairs := make([]string, 1+r.rng.IntN(4))
		for i := range pairs {
			if pairs[i] = fmt.Sprintf("%c=", 'a'+r.rng.IntN(12)); r.rng.IntN(4) > 0 {
				pairs[i] += fmt.Sprint(r.next, strings.Repeat("-", r.rng.IntN(40)))
			}
		}
		r.put(producer, pairs...)
	case n < 78 && producer != plain:
		r.end(producer, r.rng.IntN(2) == 0)
	case n < 80:
		r.next++ // A duplicate leaves a gap.
	case n < 81:
		r.start += r.rng.Int64N((r.stable()-r.start)/2 + 1)
		_, err := r.log.DropBefore(r.start)
		check(r.t, err)
	case n < 87:
		r.now = r.now.Add(time.Second)
	case n < 95:
		r.clean(n == 94)
	default:
		r.checkpoint()
	}
}

func TestCompactionIsTrueToHistoryThroughPowerCuts(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := newReplica(t, 6*slotBytes, settings.Values{"segment.bytes": "500", "delete.retention.ms": "1000", "min.cleanable.dirty.ratio": "0.1"})
			r.rng = rand.New(rand.NewPCG(seed, 2))
			r.cleaner.opts.CheckpointBytes = 1 + int64(seed%2)*2000 // So that crashes fall between the swaps of a pass.
			r.fs.SetHook(func(step memfs.Step) error {
				if step.Op.Mutates() && seed < 2 {
					log, err := r.restore(r.fs.Image(memfs.Loss(r.fs.Steps()%3), seed))
					check(t, errors.Join(err, judge(log, &r.saved)))
				}
				return nil
			})
			for i := range 300 {
				r.step()
				check(t, judge(r.log, &r.history))
				if seed >= 2 && i%70 == 69 {
					var err error
					r.fs, r.history = r.fs.PowerCut(memfs.TearUnsynced, seed), history{slices.Clone(r.saved.all), r.saved.start, r.saved.next}
					r.log, err = r.restore(r.fs)
					check(t, err)
				}
			}

			// In the end only the live values are left, and the markers of their transactions.
			for producer := range int64(3) {
				r.end(producer, true)
			}
			r.put(plain, "z=last")
			r.clean(true)
			r.now = r.now.Add(time.Second)
			r.clean(true)
			check(t, judge(r.log, &r.history))
			live, left := len(table(r.all, r.start, r.next)), r.String()
			if strings.Count(left, "=") != live || strings.Count(left, "#") >= live {
				t.Fatalf("%d keys are live, and the log has %s", live, left)
			}
		})
	}
}

func TestTheDeadlineHoldsOnAQuietTopic(t *testing.T) {
	r := newReplica(t, 0, settings.Values{"max.compaction.lag.ms": "10s", "min.cleanable.dirty.ratio": "1"})
	r.put(plain, "a=1", "b=1")
	r.clean(true)
	r.put(plain, "a=2")
	r.put(plain, "a=3")
	r.now = r.now.Add(7 * time.Second)
	r.clean(false)
	r.expect("0:a=1 1:b=1 2:a=2 3:a=3")
	if status, _ := Assess(r.target(), r.now.Add(5*time.Second)); status.Overdue != 2*time.Second || !status.Due {
		t.Fatalf("had nothing run, the status would be %+v", status)
	}
	r.now = r.now.Add(2 * time.Second)
	r.clean(false)
	r.expect("1:b=1 3:a=3")
	if status, _ := Assess(r.target(), r.now.Add(time.Hour)); status != (Status{Clean: 4}) {
		t.Fatalf("at rest the status is %+v", status)
	}
}

func TestTheDirtyRatioAndMinimumLagHoldCompactionBack(t *testing.T) {
	r := newReplica(t, 0, settings.Values{"segment.ms": "1s", "min.compaction.lag.ms": "1m"})
	r.put(plain, "a=1", "a=2", "b=1", "c=1")
	r.clean(true)
	r.expect("0:a=1 1:a=2 2:b=1 3:c=1")
	r.now = r.now.Add(time.Minute)
	r.clean(false)
	r.expect("1:a=2 2:b=1 3:c=1")

	r.put(plain, "b=2")
	r.now = r.now.Add(time.Hour)
	r.clean(false)
	r.expect("1:a=2 2:b=1 3:c=1 4:b=2")
	r.settings.MinCleanableDirtyRatio = 0.1
	r.clean(false)
	r.expect("1:a=2 3:c=1 4:b=2")
}

func TestATombstoneGoesAfterItsRetentionUnlessItIsLast(t *testing.T) {
	r := newReplica(t, 0, settings.Values{"delete.retention.ms": "1m"})
	r.put(plain, "a=1", "b=1", "a=", "b=")
	r.now = r.now.Add(time.Hour) // The time counts from when the cleaner first sees it.
	r.clean(true)
	r.now = r.now.Add(time.Minute - 1)
	r.clean(true)
	r.expect("2:a= 3:b=")
	r.now = r.now.Add(1)
	r.clean(false)
	r.expect("3:b=")
	r.put(plain, "c=1")
	r.clean(true)
	r.expect("4:c=1")
	if dropped, _ := DroppedBy(r.log.Note()); dropped != 4 {
		t.Errorf("a follower below %d would take a whole copy, want 4", dropped)
	}
}

func TestCompactionStopsAtAnOpenTransactionAndIgnoresAnAbortedOne(t *testing.T) {
	r := newReplica(t, 0, settings.Values{"delete.retention.ms": "0"})
	r.put(plain, "a=1", "a=2")
	r.put(7, "a=aborted")
	r.put(plain, "b=1", "b=2")
	if result := r.clean(true); result.Clean != 2 || result.RecordsRemoved != 1 {
		t.Fatalf("got %+v", result)
	}
	r.expect("1:a=2 2:a=aborted 3:b=1 4:b=2")
	r.end(7, false)
	r.put(7, "c=1")
	r.end(7, true)
	r.clean(true)
	r.expect("1:a=2 4:b=2 5:# 6:c=1 7:#")
	r.clean(true)
	r.expect("1:a=2 4:b=2 6:c=1 7:#")
	if entries, err := r.log.Aborted(0, r.next); len(entries) > 0 || err != nil {
		t.Errorf("the index outlives its marker: %v, %v", entries, err)
	}
}

func TestSmallSegmentsMergeAndUnchangedOnesAreNotCopied(t *testing.T) {
	r := newReplica(t, 0, nil)
	for key := 'a'; key <= 'z'; key++ {
		r.put(plain, string(key)+"=1")
		check(t, r.log.Roll())
	}
	r.clean(true)
	written := r.cleaner.Stats().BytesWritten
	r.clean(true)
	if n := len(r.log.Segments()); n != 1 || r.cleaner.Stats().BytesWritten != written {
		t.Errorf("%d segments are left, after %+v", n, r.cleaner.Stats())
	}
	check(t, judge(r.log, &r.history))
}

func TestForceCutsTruncatedRecordsOutOfAnyTopic(t *testing.T) {
	r := newReplica(t, 0, settings.Values{"cleanup.policy": "delete"})
	r.put(plain, "a=1")
	r.put(plain, "a=2", "a=3", "a=4")
	r.start = 2
	r.clean(false)
	r.expect("0:a=1 1:a=2 2:a=3 3:a=4")
	r.clean(true)
	r.expect("2:a=3 3:a=4")
}

func TestCleaningIsThrottledAndCanBeCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t, 0, nil)
		r.cleaner = New(Options{BytesPerSecond: 1 << 20})
		for r.log.Size() < 3<<20 {
			r.put(plain, "a="+strings.Repeat("v", 100<<10))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := r.cleaner.Force(ctx, r.target(), nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		began := time.Now()
		if r.clean(true); time.Since(began) < 5*time.Second {
			t.Errorf("reading 3 MiB twice at 1 MiB a second took %v", time.Since(began))
		}
	})
}

func TestAJobStopsWhenTheSettingsChangeToKeepMore(t *testing.T) {
	for name, change := range map[string]func(*settings.Topic){
		"cleanup.policy":        func(s *settings.Topic) { s.Compact = false },
		"min.compaction.lag.ms": func(s *settings.Topic) { s.MinCompactionLagMs++ },
		"delete.retention.ms":   func(s *settings.Topic) { s.DeleteRetentionMs++ },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newReplica(t, 0, nil)
			r.put(plain, "a=1", "a=2")
			check(t, r.log.Roll())
			latest, target := r.settings, r.target()
			change(&latest)
			target.Latest = func() *settings.Topic { time.Sleep(time.Second); return &latest }
			if _, err := r.cleaner.Compact(t.Context(), target, nil); !errors.Is(err, errOvertaken) {
				t.Errorf("after a change of %s: %v", name, err)
			}
			r.expect("0:a=1 1:a=2")
			r.clean(false) // It was no failure, so the next job does not wait.
			r.expect("1:a=2")
		})
	}
}

func TestALogHasOneJobAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Its new records are too many for the short lane, until the first job has mapped them.
		r := newReplica(t, 0, settings.Values{"segment.ms": "1", "min.cleanable.dirty.ratio": "0"})
		r.cleaner = New(Options{BytesPerSecond: 1 << 20, MemoryBytes: 2048})
		for key := 'a'; key <= 'z'; key++ {
			r.put(plain, string(key)+"=old", string(key)+"="+strings.Repeat("v", 200<<10))
		}
		long, removed := r.cleaner.LaneOf(r.target()), make(chan int64)
		for range 2 {
			go func() {
				result, err := r.cleaner.Force(t.Context(), r.target(), nil)
				if err != nil {
					t.Error(err)
				}
				removed <- result.RecordsRemoved
			}()
		}
		synctest.Wait()
		began := time.Now()
		if result, err := r.cleaner.Compact(t.Context(), r.target(), nil); err != nil || result != (Result{}) || time.Since(began) > 0 {
			t.Errorf("beside another job, Compact gave %+v, %v after %v", result, err, time.Since(began))
		}
		if first, second := <-removed, <-removed; first != 26 || second != 0 {
			t.Errorf("the jobs removed %d and %d records", first, second)
		}
		if short := r.cleaner.LaneOf(r.target()); long != Lanes-1 || short != 0 {
			t.Errorf("its lane was %d, then %d", long, short)
		}
		check(t, judge(r.log, &r.history))
	})
}

func TestAJobThatFailsLosesNothingAndIsNotRepeatedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t, 0, settings.Values{"segment.ms": "1"})
		for key := 'a'; key <= 'z'; key++ {
			r.put(plain, string(key)+"=old", string(key)+"="+strings.Repeat("v", 200<<10))
		}
		r.cleaner = New(Options{
			Now:  func() time.Time { return r.now.Add(time.Hour) },
			Room: func() error { time.Sleep(time.Second); return vfs.ErrNoSpace },
		})
		var read [3]int64
		for i, pause := range []time.Duration{0, time.Second, time.Minute} {
			time.Sleep(pause)
			if _, err := r.cleaner.Compact(t.Context(), r.target(), nil); !errors.Is(err, vfs.ErrNoSpace) {
				t.Fatalf("got %v", err)
			}
			read[i] = r.cleaner.Stats().BytesRead
		}
		if names, _ := r.fs.List("topics/t-0"); read[1] != read[0] || read[2] == read[1] || len(names) != 1 {
			t.Errorf("it read %v bytes, and left %v", read, names)
		}
		check(t, judge(r.log, &r.history))
	})
}

func TestProgressStaysSmall(t *testing.T) {
	var p progress
	for i := range int64(10_000) {
		p.recordPass(passEnd{End: i, At: i * int64(time.Second), Tombstones: i == 5000})
	}
	if len(p.PassEnds) != passEndsMax || !p.expire(ageAt(time.Unix(10_000, 0)), 4500*time.Second) || p.Expired > 5500 || p.Expired < 5000 {
		t.Errorf("%d pass ends are left, and tombstones below %d have expired", len(p.PassEnds), p.Expired)
	}
}
