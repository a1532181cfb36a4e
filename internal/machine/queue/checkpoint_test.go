package queue

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/inspect"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const testDir = "data/t-0"

// Scaled returns quick, or full if ONCELOG_QUEUE_FULL is set.
func Scaled(quick, full int) int {
	if os.Getenv("ONCELOG_QUEUE_FULL") != "" {
		return full
	}
	return quick
}

var testRef = Ref{Name: "q", Incarnation: 1}

// replica applies entries to a State, for a log that has a record at every offset.
type replica struct {
	*State
	t     testing.TB
	fs    *memfs.FS
	entry shard.Entry
	by    signature
}

var replicaCommands shard.Commands[*replica]

var _ = HandleCommands(&replicaCommands, func(r *replica) (*State, Host) { return r.State, r })

func (*replica) String() string   { return "t-0" }
func (*replica) Ends() Ends       { return Ends{Stable: never, High: never} }
func (*replica) HasOpen(Txn) bool { return true }
func (*replica) Rewound()         {}

func newReplica(t testing.TB, p Policy) *replica {
	r := &replica{t: t, fs: memfs.New(), entry: shard.Entry{Clock: 1e18, Wall: 1e18}}
	r.check(r.load(nil))
	r.do(Open, &OpenRequest{Queue: testRef, Policy: p})
	return r
}

func (r *replica) check(err error) {
	if r.t.Helper(); err != nil {
		r.t.Fatal(err)
	}
}

func (r *replica) do(op shard.Op, req any) any {
	data, err := shard.Marshal(req)
	r.check(err)
	r.entry.Index, r.entry.Op, r.entry.Data = r.entry.Index+1, op.Code(), data
	reply, err := replicaCommands.Apply(r, &r.entry)
	r.check(err)
	return reply
}

// lease takes up so many new records, and leases up to limit.
func (r *replica) lease(fresh, limit int) *taken {
	q := r.find(testRef)
	f := found{Epoch: q.Epoch, From: q.Frontier, To: q.Frontier + int64(fresh), Runs: []span{{From: q.Frontier, To: q.Frontier + int64(fresh)}}}
	for offset := f.From; offset < f.To && q.Policy.ByKey; offset++ {
		f.Keys = append(f.Keys, 2+uint64(offset*offset%4999))
	}
	return r.do(TakeEntry, &takeCommand{Queue: testRef, By: r.by, Found: f, Records: limit}).(*taken)
}

func (r *replica) settleAll(t *taken, action Action) {
	acks := returning(t)
	for i := range acks {
		acks[i].Action = action
	}
	r.do(SettleEntry, &settleCommand{By: r.by, Request: SettleRequest{Queue: testRef, Acks: acks}})
}

func (r *replica) save(durable bool) (state []byte, written int) {
	c := r.Checkpoint()
	defer c.Done(durable)
	r.check(c.Sync())
	state, err := shard.Marshal(c.Saved)
	r.check(err)
	return state, len(state) + len(c.data)
}

func (r *replica) decode(state []byte) (saved *Saved) {
	if state != nil {
		r.check(shard.Unmarshal(state, &saved))
	}
	return saved
}

// load cuts the power, and goes on from a state.
func (r *replica) load(state []byte) error {
	r.State, r.fs = new(State), r.fs.Image(memfs.DropUnsynced, 0)
	return r.Restore(r.fs, testDir, r.decode(state))
}

// dump returns all that the queue has replicated.
func (r *replica) dump() (items []item, reasons map[int64]string, saved savedQueue) {
	q := r.find(testRef)
	for s := range q.items.each(0, never, anyStage) {
		it := *s.item
		it.filed, it.dirty = false, false
		items = append(items, it)
	}
	return items, q.reasons, q.save()
}

func TestAReplicaThatRestartsDecidesAsOneThatNeverDoes(t *testing.T) {
	for seed := range uint64(Scaled(2, 40)) {
		rnd := rand.New(rand.NewPCG(seed, 0))
		p := Policy{Attempts: 3, Lease: time.Minute, InFlight: 9000, Backoff: time.Minute, BackoffMax: time.Hour, ByKey: seed%2 == 0}
		steady, restarting := newReplica(t, p), newReplica(t, p)
		both := func(do func(r *replica) any) any {
			a, b := do(steady), do(restarting)
			if !reflect.DeepEqual(a, b) {
				t.Fatalf("seed %d: the replicas differ after entry %d", seed, steady.entry.Index)
			}
			return a
		}
		send := func(op shard.Op, req any) { both(func(r *replica) any { return r.do(op, req) }) }
		for range 70 {
			fresh, limit, passed := rnd.IntN(3000), rnd.IntN(3000), time.Duration(rnd.IntN(20))*time.Second
			got := both(func(r *replica) any { r.entry.Clock += shard.Time(passed); return r.lease(fresh, limit) }).(*taken)
			req := SettleRequest{Queue: testRef}
			if rnd.IntN(8) == 0 {
				req.Txn = &Txn{ProducerID: 1}
			}
			for _, run := range got.Ranges {
				for from := run.From; from < run.To; {
					a := Ack{From: from, To: min(run.To, from+1+rnd.Int64N(1<<rnd.IntN(10))), Action: Action(rnd.IntN(6)), Lease: got.Lease, Reason: fmt.Sprint(from)}
					if req.Txn != nil {
						a.Action = Accept
					}
					req.Acks, from = append(req.Acks, a), a.To
				}
			}
			send(SettleEntry, &settleCommand{By: steady.by, Request: req})
			switch at, yes := rnd.Int64N(steady.find(testRef).Frontier+1), rnd.IntN(2) == 0; rnd.IntN(24) {
			case 0, 1:
				send(ReviveEntry, &reviveCommand{Queue: testRef, Spans: []span{{From: at, To: never}}, Discard: yes})
			case 2:
				send(Seek, &SeekRequest{Queue: testRef, Start: max(at, steady.find(testRef).Frontier-9000)})
			case 3:
				both(func(r *replica) any { return r.Trim(max(at/4, r.find(testRef).Floor), 0, 0) })
			case 4, 5, 6:
				both(func(r *replica) any { r.EndTxn(1, yes); return nil })
			case 7:
				both(func(r *replica) any { r.by.Reign++; return nil })
			case 8:
				restarting.save(false)
			case 9, 10, 11, 12:
				restarting.save(true)
			case 13, 14, 15, 16:
				state, _ := restarting.save(true)
				restarting.check(restarting.load(state))
				both(func(r *replica) any { items, reasons, saved := r.dump(); return []any{items, reasons, saved} })
			}
		}
	}
}

func TestWithManyWaitingAndDeadACheckpointWritesOnlyWhatChanged(t *testing.T) {
	const step = 10_000
	many := Scaled(50_000, 1_000_000)
	r := newReplica(t, Policy{Attempts: 3, Lease: time.Minute, InFlight: step, Backoff: time.Hour})
	for range many / step {
		r.settleAll(r.lease(step, step), Release)
		r.settleAll(r.lease(step, step), Reject)
	}
	r.save(true)
	var state []byte
	for round := range 3 {
		r.settleAll(r.lease(step, step), Accept)
		r.settleAll(r.lease(100, 100), Release)
		var written int
		if state, written = r.save(true); written > 8<<10 {
			t.Errorf("checkpoint %d wrote %d bytes", round, written)
		}
	}
	r.check(r.load(state))
	if q := r.find(testRef); q.count(1<<waiting) != many+300 || q.count(anyDead) != many || q.paused() != "" {
		t.Errorf("the queue has %v, and says %q", q.items.counts, q.paused())
	}
}

func TestMemoryAndDiskFollowWhatIsLeft(t *testing.T) {
	r := newReplica(t, Policy{Attempts: 3, Lease: time.Minute, InFlight: InFlightMax})
	got := r.lease(InFlightMax, InFlightMax)
	r.save(true)
	req := SettleRequest{Queue: testRef}
	for from := int64(0); from < InFlightMax; from += 500 {
		req.Acks = append(req.Acks, Ack{From: from + 1, To: from + 500, Action: Accept, Lease: got.Lease})
	}
	r.do(SettleEntry, &settleCommand{Request: req})
	r.save(true)
	files, err := r.fs.List(testDir)
	if chunks := len(r.find(testRef).items.chunks); err != nil || len(files) > 0 || chunks != 1 {
		t.Errorf("200 records take %d chunks and the files %v: %v", chunks, files, err)
	}
}

func TestARepairOfTheStateFileLosesNoJob(t *testing.T) {
	r := newReplica(t, Policy{Attempts: 3, Lease: time.Minute, InFlight: InFlightMax})
	r.settleAll(r.lease(10, 10), Accept)
	r.settleAll(r.lease(2*inlineItemsMax, never), Reject)
	state, _ := r.save(true)
	saved := r.decode(state)
	path := filepath.Join(testDir, saved.File.name())
	data, err := vfs.ReadFile(r.fs, path)
	r.check(err)
	data[99]++
	r.check(vfs.WriteFile(r.fs, path, data))
	if err, copyErr := r.load(state), saved.CheckPart(r.fs, testDir, saved.Parts()[0]); !errors.Is(err, fault.Damaged) || !errors.Is(copyErr, fault.Damaged) {
		t.Fatalf("opening gave %v, and copying %v", err, copyErr)
	}
	in := &inspect.Inspector{FS: r.fs, Repair: true, Root: "data", Aside: "data/damaged"}
	if repaired, err := saved.Verify(in, testDir); !repaired || err != nil || len(in.Findings) != 1 {
		t.Fatalf("the repair gave %v, %v", repaired, err)
	}
	state, err = shard.Marshal(saved)
	r.check(errors.Join(err, r.load(state)))
	if got := r.lease(1, 1).Ranges; got[0].From != 10 {
		t.Errorf("the queue goes on with %+v", got)
	}
}

// everyStage returns a replica with records at every stage.
func everyStage(t testing.TB) *replica {
	r := newReplica(t, Policy{Attempts: 3, Lease: time.Minute, InFlight: 20, Backoff: time.Second, ByKey: true})
	got := r.do(TakeEntry, &takeCommand{Queue: testRef, Owner: "member", Records: 6,
		Found: found{Epoch: 1, To: 8, Runs: []span{{To: 8}}, Keys: []uint64{2, 3, 4, 5, 6, 7, 8, 2}}}).(*taken)
	r.do(SettleEntry, &settleCommand{Request: SettleRequest{Queue: testRef, Acks: []Ack{
		{From: 1, To: 2, Action: Release, Lease: got.Lease}, {From: 2, To: 5, Action: Reject, Lease: got.Lease, Reason: "why"}}}})
	r.do(SettleEntry, &settleCommand{Request: SettleRequest{Queue: testRef, Txn: &Txn{}, Acks: []Ack{{From: 5, To: 6, Action: Accept, Lease: got.Lease}}}})
	for producer := range int64(2) {
		r.do(Copied, &CopiedRequest{Queue: testRef, Txn: Txn{ProducerID: 1 + producer}, Deaths: []Death{{Offset: 3 + producer, Lease: got.Lease.Number}}})
	}
	r.EndTxn(2, true)
	r.do(Drop, &Ref{Name: "old"})
	return r
}

func TestStoredStateStaysReadable(t *testing.T) {
	const fixture = "testdata/state-v1.bin"
	r := everyStage(t)
	items, reasons, saved := r.dump()
	state, err := os.ReadFile(fixture)
	r.check(errors.Join(err, r.load(state)))
	if gotItems, gotReasons, gotSaved := r.dump(); !reflect.DeepEqual([]any{gotItems, gotReasons, gotSaved}, []any{items, reasons, saved}) ||
		r.find(testRef).items.counts != (counts{0, 1, 1, 1, 1, 1, 1, 1, 1}) {
		t.Errorf("%s holds %+v, want %+v", fixture, gotItems, items)
	}
}

func FuzzRestore(f *testing.F) {
	r := everyStage(f)
	state, _ := r.save(true)
	saved := r.decode(state)
	f.Add(saved.Changes, saved.Queues[0].History)
	f.Fuzz(func(t *testing.T, changes, history []byte) {
		r := &replica{t: t, State: new(State), entry: shard.Entry{Index: 1 << 62, Clock: 2e18}, by: signature{Reign: 1}}
		saved := r.decode(state)
		if saved.Changes, saved.Queues[0].History = changes, history; r.Restore(memfs.New(), testDir, saved) != nil {
			return
		}
		r.EndTxn(0, true)
		r.EndTxn(1, false)
		r.settleAll(r.lease(3, 20), Accept)
		if n := r.find(testRef).count(inFlight); n != 0 {
			t.Errorf("%d records are left in flight", n)
		}
	})
}
