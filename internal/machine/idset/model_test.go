package idset

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/oncelog/oncelog/internal/storage/idstore"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// plain is one ID in the model: the status table, and nothing else.
type plain struct {
	committed bool
	owner     string // of its lock; empty if it has none
	lapsed    bool
	retaken   bool
}

func (p plain) step(op Op, owner string) (next plain, status Status, flagged bool) {
	live := p.owner != "" && !p.lapsed
	mine := live && p.owner == owner
	switch {
	case op == Commit:
		return plain{committed: true}, Exists, !p.committed && !mine
	case live && (!mine || op == Lock && owner == nobody):
		return p, Busy, false
	case op == Forget:
		return plain{}, Open, false
	case p.committed:
		return p, Exists, false
	case op == Lock:
		retaken := p.lapsed || p.retaken
		return plain{owner: owner, retaken: retaken}, Locked, retaken
	case !mine:
		return p, Open, false
	case op == Rollback:
		return plain{}, Open, false
	}
	return p, Locked, false
}

func randomCall(r *rand.Rand, ids, batchMax int) Call {
	c := Call{Op: []Op{Lock, Lock, Commit, Rollback, Check, Forget}[r.IntN(6)], Owner: []string{"a", "b", "c", nobody}[r.IntN(4)]}
	if c.Owner == nobody && !c.Op.NeedsOwner() {
		c.Owner = "a"
	}
	for _, n := range r.Perm(ids)[:1+r.IntN(batchMax)] {
		c.IDs = append(c.IDs, fmt.Sprint("id-", n))
	}
	return c
}

// The model's time is only what has elapsed, so it says that a stepped system clock changes nothing.
func TestSetMatchesAMapUnderASteppedClock(t *testing.T) {
	type entry struct {
		plain
		since time.Duration // its commit, or its lock's deadline
	}
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, s := rand.New(rand.NewPCG(seed, 1)), newSet(t, 2)
			model, now, window := map[string]entry{}, time.Duration(0), testWindow
			expire := func() {
				for id, e := range model {
					if e.committed && now-e.since >= window || !e.committed && now-e.since >= RetakenWithin {
						delete(model, id)
					} else if e.owner != "" && now >= e.since {
						model[id] = entry{plain{owner: e.owner, lapsed: true}, e.since}
					}
				}
			}
			for step := range 300 {
				switch r.IntN(24) {
				case 0, 1, 2:
					d := []time.Duration{time.Second, 14 * time.Second, 20 * time.Minute, 13 * time.Hour}[r.IntN(4)]
					s.Clock.Advance(d)
					now += d
				case 3, 4:
					s.Clock.Step(time.Duration(r.IntN(2001)-1000) * 24 * time.Hour)
				case 5:
					window = []time.Duration{time.Second, time.Hour, 90 * 24 * time.Hour}[r.IntN(3)]
					s.setWindow(window)
				case 6:
					s.checkpoint()
				case 7:
					// Downtime is measured by the system clock, from the last entry.
					s.tick()
					s.Clock.Step(-time.Duration(r.IntN(2)) * time.Hour)
					s.Crash(memfs.TearUnsynced, r.Uint64())
				case 8:
					if len(s.keys) < idstore.KeysMax {
						s.rotate()
					}
				default:
					c := randomCall(r, 200, 60)
					want := &Reply{}
					for i, id := range c.IDs {
						old := model[id]
						next, status, flagged := old.step(c.Op, c.Owner)
						if status == Locked && c.Op == Lock {
							old.since = now + testTimeout
						} else if next.committed && !old.committed {
							old.since = now
						}
						model[id], want.Statuses = entry{next, old.since}, append(want.Statuses, status)
						if flagged {
							want.Flagged = append(want.Flagged, i)
						}
					}
					if got := s.do(c.Op, c.Owner, c.IDs...); format(got) != format(want) {
						t.Fatalf("step %d, %+v:\n got %s\nwant %s", step, c, format(got), format(want))
					}
				}
				expire()
			}
		})
	}
}

type (
	input struct {
		op        Op // zero lets every lock time out
		id, owner string
	}
	output struct {
		status  Status // Failed if the power went first
		flagged bool
	}
)

var linearModel = (&porcupine.NondeterministicModel{
	Init: func() []any { return []any{plain{}} },
	Step: func(state, in, out any) []any {
		p, call, got := state.(plain), in.(input), out.(output)
		if call.op == 0 {
			p.lapsed = p.owner != ""
			return []any{p}
		}
		next, status, flagged := p.step(call.op, call.owner)
		switch got {
		case output{}:
			return []any{p, next}
		case output{status, flagged}:
			return []any{next}
		}
		return nil
	},
	Equal: func(a, b any) bool { return a == b },
}).ToModel()

// A cut that falls as the journal opens its next file leaves a call waiting for the next
// periodic checkpoint, so the test runs on synctest's clock.
func TestLinearizableAcrossPowerCuts(t *testing.T) { synctest.Test(t, linearizableAcrossPowerCuts) }

func linearizableAcrossPowerCuts(t *testing.T) {
	const ids, workers, rounds = 24, 4, 8
	var lost int
	for seed := range uint64(8) {
		s := newSet(t, 2)
		var (
			clock     atomic.Int64
			mu        sync.Mutex
			histories = map[string][]porcupine.Operation{}
		)
		for round := range uint64(rounds) {
			r := rand.New(rand.NewPCG(seed, round))
			fs, cutAfter := s.FS, int64(20+r.IntN(150))
			var steps atomic.Int64
			fs.SetHook(func(memfs.Step) error {
				if steps.Add(1) > cutAfter {
					return memfs.ErrPowerCut
				}
				return nil
			})
			var wg sync.WaitGroup
			for w := range workers {
				r := rand.New(rand.NewPCG(r.Uint64(), 0))
				wg.Go(func() {
					for n := 1; ; n++ {
						if w == 0 && n%10 == 0 {
							_ = s.Checkpoint(context.Background()) // It fails once the power is off.
						}
						c, began := randomCall(r, ids, 5), clock.Add(1)
						reply, err := s.try(c)
						ended := clock.Add(1)
						mu.Lock()
						for i, id := range c.IDs {
							op := porcupine.Operation{ClientId: w, Input: input{c.Op, id, c.Owner}, Output: output{}, Call: began}
							if reply != nil && reply.Statuses[i] != Failed {
								op.Output, op.Return = output{reply.Statuses[i], slices.Contains(reply.Flagged, i)}, ended
							}
							histories[id] = append(histories[id], op)
						}
						mu.Unlock()
						if err != nil {
							return
						}
					}
				})
			}
			wg.Wait()
			s.Crash([]memfs.Loss{memfs.DropUnsynced, memfs.TearUnsynced}[round%2], r.Uint64())
			// A call that the cut left unanswered has taken effect by now, or never will.
			recovered := clock.Add(3)
			for id, history := range histories {
				for i := range history {
					if history[i].Return == 0 {
						history[i].Return = recovered - 2
						lost++
					}
				}
				if round%3 == 2 {
					histories[id] = append(history, porcupine.Operation{Input: input{}, Output: output{}, Call: recovered - 1, Return: recovered})
				}
			}
			if round%3 == 2 {
				s.Clock.Advance(testTimeout)
				s.tick()
			}
		}
		for id, history := range histories {
			if !porcupine.CheckOperations(linearModel, history) {
				t.Fatalf("seed %d: the history of %s is not linearizable: %+v", seed, id, history)
			}
		}
	}
	if lost == 0 {
		t.Error("no power cut interrupted a call")
	}
}
