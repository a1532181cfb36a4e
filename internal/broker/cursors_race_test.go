package broker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/cursor"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// TestTrimsNeverTakeUnacknowledgedRecords races the creation and rewinding of cursors and
// Kafka groups against appends and eager trims, and cuts the power in the middle. The seed
// fixes each actor's choices and what a cut loses; the scheduler decides the rest.
func TestTrimsNeverTakeUnacknowledgedRecords(t *testing.T) {
	seeds := 6
	if n, err := strconv.Atoi(os.Getenv("ONCELOG_CURSOR_SEEDS")); err == nil {
		seeds = n
	}
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			race := &trimRace{t: t, fs: memfs.New(), seed: seed}
			for i, name := range []string{"cursor-a", "cursor-b", "kafka"} {
				race.actors = append(race.actors, &raceActor{race: race, name: name, rng: rand.New(rand.NewPCG(seed, uint64(i)))})
			}
			for life := range uint64(4) {
				race.live(life)
			}
		})
	}
}

type trimRace struct {
	t       *testing.T
	seed    uint64
	fs      *memfs.FS
	b       *Broker
	p       Partition
	actors  []*raceActor
	steps   atomic.Int64
	deleted atomic.Int64
}

// slowPositions widens the window between a trim's look at the cursors and its entry.
type slowPositions struct{ shard.Machine }

func (m slowPositions) Serve(ctx context.Context, op shard.Code, req any) (any, error) {
	reply, err := m.Machine.Serve(ctx, op, req)
	if op == group.Positions.Code() && rand.N(16) == 0 {
		time.Sleep(rand.N(time.Millisecond))
	}
	return reply, err
}

func (r *trimRace) boot() {
	ctx := r.t.Context()
	var err error
	r.b, err = open(node.Config{Dir: "data", FS: r.fs, Tune: func(cfg *engine.Config) {
		factory := cfg.Factory
		cfg.Factory = func(env shard.Env) (shard.Machine, error) {
			m, err := factory(env)
			if env.Spec.Kind == shard.KindGroup {
				m = slowPositions{m}
			}
			return m, err
		}
	}})
	if err == nil && r.p.Shard == 0 {
		values := settings.Values{"retention.cursors": "consume", "segment.bytes": "100"}
		if r.seed%2 == 1 {
			values = settings.Values{"retention.cursors": "wait", "retention.bytes": "0", "segment.bytes": "100"}
		}
		_, _, err = r.b.CreateTopic(ctx, NewTopic{Name: "t", Partitions: 1, Replicas: Default, Settings: values})
	}
	if err == nil {
		r.p, err = r.b.Partition(ctx, "t", 0)
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

// live boots, checks what the last cut left, runs everything at once, and cuts the power.
func (r *trimRace) live(life uint64) {
	r.boot()
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	for _, a := range r.actors {
		if err := a.recover(ctx); err != nil {
			r.t.Fatalf("%s after power cut %d: %v", a.name, life, err)
		}
	}
	rng := rand.New(rand.NewPCG(r.seed, 100+life))
	cutAt, failed := r.steps.Load()+15+rng.Int64N(30), r.t.Failed
	before, began := r.deleted.Load(), time.Now()
	var workers sync.WaitGroup
	repeat := func(step func(context.Context) error) {
		workers.Go(func() {
			for ctx.Err() == nil {
				if err := step(ctx); err != nil {
					if !r.fs.Halted() {
						r.t.Error(err)
					}
					return
				}
			}
		})
	}
	repeat(r.feed)
	repeat(r.trim)
	for _, a := range r.actors {
		repeat(a.act)
	}
	for (r.steps.Load() < cutAt || r.deleted.Load() <= before) && !failed() {
		if time.Since(began) > time.Minute {
			r.t.Error("nothing is being trimmed")
		}
		time.Sleep(time.Millisecond)
	}
	image := r.fs.PowerCut(memfs.Loss(rng.IntN(3)), rng.Uint64())
	cancel()
	workers.Wait()
	_ = r.b.node.Close() // It has lost its disk.
	if r.fs = image; failed() {
		r.t.FailNow()
	}
}

// feed appends a record and has a cursor acknowledge it at once, so that trims always have cause.
func (r *trimRace) feed(ctx context.Context) error {
	results, err := r.b.Append(ctx, r.p, &partition.AppendRequest{Records: []record.Record{{Value: make([]byte, 50)}}})
	if err == nil {
		_, err = r.b.AckCursor(ctx, Cursor{Name: "eager", Partition: r.p}, results[0].Offset+1, nil, nil)
	}
	time.Sleep(100 * time.Microsecond)
	return err
}

func (r *trimRace) trim(ctx context.Context) error {
	reply, err := r.b.Trim(ctx, r.p, false)
	if errors.Is(err, fault.Busy) { // Holds kept overtaking it.
		return nil
	} else if err == nil {
		r.deleted.Store(reply.Start)
	}
	return err
}

// raceActor owns one name. While it exists, its position is promised to lie in [low, high].
type raceActor struct {
	race *trimRace
	name string
	rng  *rand.Rand

	exists    bool
	low, high int64
	safe      int64 // no record at or past it may be deleted
}

func (a *raceActor) cursor() Cursor { return Cursor{Name: a.name, Partition: a.race.p} }

// act goes back to the log start, checks that nothing more goes, then gets out of the way for a while.
func (a *raceActor) act(ctx context.Context) error {
	b := a.race.b
	defer a.race.steps.Add(1)
	ends, err := a.pauseAndCheck(ctx, 12*time.Millisecond)
	if err != nil {
		return err
	}
	if err := a.move(ends.Start, func() (int64, error) { return a.rewind(ctx, ends.Start) }); err != nil {
		return err
	}
	if ends, err = a.pauseAndCheck(ctx, 2*time.Millisecond); err != nil {
		return err
	}
	if a.rng.IntN(2) == 0 {
		a.exists = false
		return b.DeleteGroup(ctx, a.name)
	}
	return a.move(ends.High, func() (int64, error) { return a.advance(ctx, ends.High) })
}

func (a *raceActor) pauseAndCheck(ctx context.Context, longest time.Duration) (*partition.Ends, error) {
	time.Sleep(time.Duration(a.rng.Int64N(int64(longest))))
	ends, err := a.race.b.Tell(ctx, a.race.p)
	if err == nil && a.exists && ends.Deleted > a.safe {
		a.race.t.Errorf("%s has not acknowledged offset %d, but the log is deleted up to %d", a.name, a.safe, ends.Deleted)
	}
	return ends, err
}

// move widens the promise to cover either outcome, and narrows it once one is known.
func (a *raceActor) move(target int64, do func() (safe int64, err error)) error {
	a.low, a.high, a.safe = min(a.low, target), max(a.high, target), max(a.safe, target)
	safe, err := do()
	if err == nil {
		a.exists, a.low, a.high, a.safe = true, target, safe, safe
	}
	return err
}

func (a *raceActor) advance(ctx context.Context, to int64) (int64, error) {
	if a.name == "kafka" {
		return a.commit(ctx, to)
	}
	state, err := a.race.b.AckCursor(ctx, a.cursor(), to, nil, nil)
	if err != nil {
		return 0, err
	}
	return state.Offset, nil
}

func (a *raceActor) rewind(ctx context.Context, to int64) (int64, error) {
	switch {
	case a.name == "kafka":
		return a.commit(ctx, to)
	case a.exists:
		state, err := a.race.b.SeekCursor(ctx, a.cursor(), record.Earliest, false)
		if err != nil {
			return 0, err
		}
		return state.Offset, nil
	}
	state, err := a.race.b.OpenCursor(ctx, a.name, a.race.p, record.Earliest)
	if err != nil {
		return 0, err
	}
	return state.Offset, nil
}

// commit may name an offset that has just gone. It protects whatever is left when it returns.
func (a *raceActor) commit(ctx context.Context, to int64) (int64, error) {
	at := []group.Offset{{Partition: a.race.p, Offset: to}}
	if err := a.race.b.CommitOffsets(ctx, a.name, group.Identity{Generation: -1}, at, nil)[0]; err != nil {
		return 0, err
	}
	ends, err := a.race.b.Tell(ctx, a.race.p)
	if err != nil {
		return 0, err
	}
	return max(to, ends.Deleted), nil
}

// recover checks that the position survived, and that every record from it on can be read.
func (a *raceActor) recover(ctx context.Context) error {
	b := a.race.b
	positions, err := b.GroupOffsets(ctx, a.name, true, nil)
	switch {
	case err != nil || !a.exists && len(positions) == 0:
		return err
	case len(positions) == 0:
		return errors.New("the position is lost")
	}
	at := positions[0].Offset
	if !a.exists {
		return b.DeleteGroup(ctx, a.name) // Its creation or deletion was cut short, so nothing was promised.
	}
	if at < a.low || at > a.high {
		return fmt.Errorf("the position is %d, outside %d to %d", at, a.low, a.high)
	}
	next := at
	if a.name == "kafka" {
		next = max(at, a.safe)
	}
	a.low, a.high, a.safe = at, at, next
	for {
		batch, err := b.ReadCursor(ctx, a.cursor(), cursor.Request{From: next})
		if err != nil {
			return err
		}
		for _, rec := range batch.Records {
			if rec.Offset == next {
				next++
			}
		}
		if batch.Missed > 0 || next != batch.Next {
			return fmt.Errorf("offset %d is gone, and the position is %d", next, at)
		}
		if next == batch.End {
			return nil
		}
	}
}
