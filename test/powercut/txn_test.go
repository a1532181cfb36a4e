package powercut

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/batch"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const (
	txnTimeout   = time.Second
	cleanerEvery = 50 * time.Millisecond
	partitions   = 2
	keys         = 12 // The key map below holds six.
)

var compacting = machine{values: settings.Values{
	"log.cleaner.backoff.ms": fmt.Sprint(cleanerEvery.Milliseconds()), "log.cleaner.dedupe.buffer.size": "128",
}}

// TestTransactionsAndCompaction mixes interleaved commits, aborts, timeouts, fencing, late
// writes, duplicates and tombstones on a compacted topic with tiny segments and a tiny key
// map. It cuts the power at each step of the cleaner's segment swaps and of ending a
// transaction. No aborted record may be read as committed, no latest value be lost, no
// deleted key return, and the last stable offset may not stick.
func TestTransactionsAndCompaction(t *testing.T) { testTransactions(t, compacting) }

// TestStagedTransactionsAndCompaction does the same with staged batches, and retries some of them.
func TestStagedTransactionsAndCompaction(t *testing.T) {
	testTransactions(t, machine{staging: true, values: compacting.values})
}

func testTransactions(t *testing.T, m machine) {
	test := t.Name()
	for seed := range seeds(1) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				r := &txnRun{machine: m, random: rand.New(rand.NewPCG(seed, 6)), seen: map[string]int{}}
				err := attempt(r.play)
				if err == nil {
					err = r.each(seed, r.verify)
				}
				if err != nil {
					t.Fatalf("%v\nreplay: ONCELOG_POWERCUT_SEEDS=%d go test ./test/powercut -run '^%s$/^%d$'", err, seed+1, test, seed)
				}
				t.Logf("%d operations, %d cuts, %v, %+v", r.begun.Load(), len(r.cuts), r.seen, r.staged)
				if m.staging && (r.staged.adopted < r.storedBytes/2 || r.staged.copied == 0) {
					t.Errorf("too little was staged of %d bytes", r.storedBytes)
				}
				for _, event := range []string{"commit", "abort", "timeout", "late write", "duplicate", "locked ID", "cut in a swap", "dropped tombstone"} {
					if r.seen[event] == 0 && seed < 2 {
						t.Errorf("the workload had no %s", event)
					}
				}
			})
		})
	}
}

// client is a Kafka producer. One with no name is not transactional.
type client struct {
	name      string
	producer  txn.Producer
	sequences [partitions]int32
	txn       *transaction // its latest
	deadline  time.Time
}

func (c *client) inTxn() bool { return c.txn != nil && c.txn.open }

type txnRun struct {
	recorder
	machine
	random  *rand.Rand
	node    *node
	parts   []broker.Partition
	models  [partitions]txnModel
	clients []*client
	serial  int
	seen    map[string]int

	staged      staged
	storedBytes int64 // of the batches that were accepted
}

// do runs an operation, with cuts at its steps if cutting is set, then checks every partition.
func (r *txnRun) do(cutting bool, op func(n int)) {
	n := r.begun.Add(1)
	r.paused.Store(!cutting)
	op(int(n))
	r.acked.Store(n)
	synctest.Wait()
	r.checkAll(r.node, int(n), !slices.ContainsFunc(r.clients, (*client).inTxn))
}

func (r *txnRun) checkAll(n *node, op int, ended bool) {
	for i, p := range r.parts {
		records, ends := n.read(p)
		r.models[i].checkRecords(op, records, ends.Stable)
		r.models[i].checkRecords(op, n.consume(p), ends.Stable)
		if ended {
			r.models[i].checkEnded(op, ends)
		}
	}
}

func (r *txnRun) play() {
	r.paused.Store(true)
	r.node = r.open(r.watch(memfs.New()))
	defer func() { r.node.kill() }()
	topic, _, err := r.node.CreateTopic(ctx, broker.NewTopic{Name: "t", Partitions: partitions, Replicas: 1, Settings: settings.Values{
		"cleanup.policy": "compact", "segment.bytes": "400", "min.cleanable.dirty.ratio": "0", "max.compaction.lag.ms": "100",
		"delete.retention.ms": "10", "dedup.window.ms": "1d", "dedup.routing": "any",
	}})
	check(err)
	r.parts = broker.PartitionsOf(topic)
	r.clients = []*client{{producer: txn.Producer{ID: -1, Epoch: -1}}, {name: "x"}, {name: "y"}, {name: "z"}}
	for _, c := range r.clients[1:] {
		r.init(c)
	}

	pick := func() *client { return r.clients[r.random.IntN(len(r.clients))] }
	ops := slices.Concat(
		slices.Repeat([]func(){func() { r.write(pick()) }}, 50),
		slices.Repeat([]func(){func() { r.end(pick(), true) }}, 12),
		slices.Repeat([]func(){func() { r.end(pick(), false) }}, 8),
		slices.Repeat([]func(){r.letClean}, 5),
		[]func(){r.timeOut, r.crash, func() { r.fence(r.clients[1+r.random.IntN(3)]) }})
	r.random.Shuffle(len(ops), func(i, j int) { ops[i], ops[j] = ops[j], ops[i] })
	for _, op := range append(ops, r.timeOut) {
		op()
	}
	r.checkCompacted(r.node)
	r.staged.add(r.node)
	for _, c := range r.taken() {
		if strings.Count(c.step.Path, ".") > 1 {
			r.seen["cut in a swap"]++
		}
	}
}

// checkCompacted expects a quiet log to hold one value for each key, and no tombstone but its last record.
func (r *txnRun) checkCompacted(n *node) {
	for i, p := range r.parts {
		records, ends := n.read(p)
		held := map[string]bool{}
		for _, rec := range records {
			if held[string(rec.Key)] || rec.Value == nil && rec.Offset != ends.High-1 {
				failf("%s outlived compaction in %s", show(rec), p)
			}
			held[string(rec.Key)] = true
		}
		for _, w := range r.models[i] {
			if n == r.node && w.Value == nil && !held[string(w.Key)] {
				r.seen["dropped tombstone"]++
			}
		}
	}
}

func (r *txnRun) init(c *client) {
	c.producer, c.sequences = must(r.node.InitTxnProducer(ctx, c.name, txnTimeout, nil)), [partitions]int32{}
}

func (r *txnRun) produce(c *client, index int, records []record.Record) (*partition.AppendReply, error) {
	from := batch.NoProducer
	if c.name != "" {
		from = batch.Producer{ID: c.producer.ID, Epoch: c.producer.Epoch, Sequence: c.sequences[index], Transactional: true}
	}
	machine, _, err := r.node.Leading(ctx, acl.Write, r.parts[index])
	check(err)
	var reply *partition.AppendReply
	done := make(chan error, 1)
	machine.Produce(ctx, batch.Build(nil, records, batch.Options{ID: batch.IDSource{Header: "id"}, Now: time.Now(), Producer: &from}),
		shard.CompletionFunc(func(answer any, err error) {
			reply, _ = answer.(*partition.AppendReply)
			done <- err
		}))
	r.node.Driver().Commit()
	err = <-done
	return reply, err
}

func (r *txnRun) newRecords(m txnModel) []record.Record {
	records := make([]record.Record, 1+r.random.IntN(4))
	for i := range records {
		r.serial++
		records[i] = record.Record{Key: fmt.Append(nil, "k", r.random.IntN(keys)), Value: fmt.Append(nil, "v", r.serial), ID: fmt.Sprint(r.serial)}
		switch roll := r.random.IntN(10); {
		case roll < 2:
			records[i].Value = nil
		case roll < 4 && len(m) > 0 && i == len(records)-1:
			records[i].ID = m[len(m)-1-r.random.IntN(min(len(m), 8))].ID
		}
	}
	return records
}

func (r *txnRun) write(c *client) {
	index := r.random.IntN(partitions)
	m := &r.models[index]
	records := r.newRecords(*m)
	r.do(false, func(op int) {
		if c.name != "" {
			check(r.node.AddToTxn(ctx, c.name, c.producer, r.parts[index:index+1], nil))
			if !c.inTxn() {
				c.txn, c.deadline = &transaction{open: true}, time.Now().Add(txnTimeout)
			}
		}
		var duplicates []int32
		locked := false
		for i, rec := range records {
			if w := m.holder(rec.ID, op); w != nil && rec.Value != nil {
				duplicates, locked = append(duplicates, int32(i)), !w.committedBy(op) && w.txn != c.txn
			}
		}
		reply, err := r.produce(c, index, records)
		if locked && errors.Is(err, fault.IDLocked) {
			r.seen["locked ID"]++
			return
		}
		if check(err); locked || !slices.Equal(reply.Duplicates, duplicates) {
			failf("got %+v, where the duplicates are %v and locked is %v", reply, duplicates, locked)
		}
		r.storedBytes += int64(len(batch.Build(nil, records, batch.Options{ID: batch.IDSource{Header: "id"}})))
		if r.staging && c.name != "" && r.random.IntN(4) == 0 {
			if again := must(r.produce(c, index, records)); again.Base != reply.Base {
				failf("a batch at offset %d was retried, and went to %d", reply.Base, again.Base)
			}
			r.seen["retry"]++
		}
		c.sequences[index] += reply.Count
		r.seen["duplicate"] += len(duplicates)
		for i, rec := range records {
			if rec.Offset = reply.Base + int64(i); !slices.Contains(duplicates, int32(i)) {
				*m = append(*m, write{Record: rec, op: op, txn: c.txn})
			}
		}
	})
}

// writeLate sends what a slow network would deliver after the transaction has ended.
func (r *txnRun) writeLate(c *client) {
	for index := range partitions {
		_, err := r.produce(c, index, []record.Record{{Key: []byte("k0"), Value: []byte("late")}})
		if !errors.Is(err, fault.InvalidTxnState) && !errors.Is(err, fault.InvalidProducerEpoch) {
			failf("a late write by %s gave %v", c.name, err)
		}
	}
	r.seen["late write"]++
}

func (r *txnRun) end(c *client, commit bool) {
	if !c.inTxn() {
		return
	}
	r.do(true, func(op int) {
		check(r.node.EndTxn(ctx, c.name, c.producer, commit))
		if c.txn.open = false; commit {
			c.txn.committedIn = op
			r.seen["commit"]++
		} else {
			r.seen["abort"]++
		}
	})
	r.do(false, func(int) { r.writeLate(c) })
}

// fence gives a transactional ID to a new producer.
func (r *txnRun) fence(c *client) {
	r.do(false, func(int) {
		old := *c
		if r.init(c); c.inTxn() {
			c.txn.open = false
		}
		r.writeLate(&old)
	})
}

func (r *txnRun) letClean() {
	const pause = 2*cleanerEvery + time.Millisecond
	if slices.ContainsFunc(r.clients, func(c *client) bool { return c.inTxn() && time.Until(c.deadline) < 2*pause }) {
		r.timeOut()
		return
	}
	r.do(true, func(int) { time.Sleep(pause) })
}

func (r *txnRun) timeOut() {
	var silent []*client
	r.do(true, func(int) {
		time.Sleep(2 * txnTimeout)
		for _, c := range r.clients {
			if c.inTxn() {
				c.txn.open, silent = false, append(silent, c)
				r.seen["timeout"]++
			}
		}
	})
	for _, c := range silent {
		r.do(false, func(int) { r.writeLate(c) })
		r.fence(c)
	}
}

func (r *txnRun) crash() {
	r.do(false, func(int) {
		r.staged.add(r.node)
		r.node = r.open(r.watch(r.node.kill().Image(memfs.TearUnsynced, r.random.Uint64())))
	})
}

// verify recovers one cut, and leaves the node to end its transactions and compact. The
// operation in flight may have happened or not, but the same in both partitions and throughout.
func (r *txnRun) verify(c cut, disk *memfs.FS, loss memfs.Loss) {
	if loss == memfs.KeepUnsynced {
		return
	}
	n := r.open(disk)
	defer n.kill()
	candidates := slices.Compact([]int{c.acked, c.begun})
	for _, ended := range []bool{false, true} {
		if ended {
			time.Sleep(2 * txnTimeout)
			synctest.Wait()
			r.checkCompacted(n)
		}
		synctest.Wait()
		var findings error
		candidates = slices.DeleteFunc(candidates, func(op int) bool {
			err := attempt(func() {
				if r.checkAll(n, op, ended); ended {
					r.checkIDs(n, op)
				}
			})
			findings = errors.Join(findings, err)
			return err != nil
		})
		if len(candidates) == 0 {
			check(findings)
		}
	}
}

// checkIDs expects exactly the IDs of committed records to be remembered. It asks inside a
// transaction that it aborts, so that it can ask again.
func (r *txnRun) checkIDs(n *node, op int) {
	r.serial++
	probe := partition.Txn{ProducerID: 1 << 40, Number: uint64(r.serial)}
	for i, p := range r.parts {
		req, committed := &partition.AppendRequest{Txn: &probe}, map[string]bool{}
		for _, w := range r.models[i] {
			if _, asked := committed[w.ID]; !asked {
				req.Records = append(req.Records, record.Record{Key: w.Key, Value: []byte("probe"), ID: w.ID})
			}
			committed[w.ID] = committed[w.ID] || w.Value != nil && w.committedBy(op)
		}
		must(partition.BeginTxn.Call(ctx, n.Driver(), p.Shard, &probe))
		results := must(n.Append(ctx, p, req))
		must(partition.EndTxn.Call(ctx, n.Driver(), p.Shard, &partition.Marker{Txn: probe}))
		for j, result := range results {
			if id := req.Records[j].ID; result.Duplicate != committed[id] {
				failf("ID %s in %s: remembered is %v, and committed is %v", id, p, result.Duplicate, committed[id])
			}
		}
	}
}
