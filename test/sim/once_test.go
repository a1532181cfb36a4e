package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

const (
	onceActs          = 8
	spreadTopic       = "spread"
	spreadPartitions  = 5 // what it may grow to
	backupsMax        = 2
	backupDir         = "backup"
	operatorsPatience = 5 * time.Second
)

var (
	diskMischiefs    = []string{"crash", "power cut at a coming step", "power cut on all nodes", "clean restart", "I/O error", "mend"}
	networkMischiefs = []string{"one-way partition", "isolation", "connection resets", "lost, late and repeated messages", "pause", "clock step", "wipe"}
)

// TestOnceAcrossATopic has only a deduplicating topic, so that a seed costs little.
func TestOnceAcrossATopic(t *testing.T) {
	shapeOf := func(seed uint64) shape { return shape{alone: seed%5 == 4, syncNever: seed%10 == 9} }
	story := func(w *world) {
		w.eventually(w.settled)
		start := []struct {
			partitions int32
			routing    string
		}{{3, "any"}, {1, "any"}, {4, "any"}, {2, "murmur2"}}[w.seed%4]
		h := &history{world: w, reach: w.replicas(), stored: map[place]string{}, spread: newSpread(w, start.partitions, start.routing)}
		h.clients = []func(call) error{call.sendAsRivals, call.sendInOrder, call.sendInTxn, call.sendInTxn, call.operate}
		stop := h.run()
		defer stop()
		x := newNemesis(w)
		if x.only = diskMischiefs; !w.alone {
			x.only = slices.Concat(diskMischiefs, networkMischiefs)
		}
		x.rampage(onceActs)
		stop()
		h.checkSpread()
		w.close()
		for _, b := range h.spread.backups {
			h.checkRestored(b)
		}
	}
	simulateSeeds(t, shapeOf, story, "duplicates across partitions", "commits with IDs", "aborts with IDs", "partitions added", "key rotations", "backups")
}

// spread is a deduplicating topic whose IDs go to any partition, and what its clients were told.
// The history's lock guards it.
type spread struct {
	sent         map[string]bool // IDs
	acknowledged map[string]bool // IDs
	aborted      map[string]bool // values
	sessions     map[uint64]bool // of transactions
	backups      []takenBackup
}

type takenBackup struct {
	fs           *memfs.FS
	acknowledged map[string]bool // before it began
}

func newSpread(w *world, partitions int32, routing string) *spread {
	w.createTopic(spreadTopic, partitions, settings.Values{"segment.bytes": "8000", "dedup.window.ms": "30d", "dedup.routing": routing})
	return &spread{sent: map[string]bool{}, acknowledged: map[string]bool{}, aborted: map[string]bool{}, sessions: map[uint64]bool{}}
}

// someIDs returns a few IDs that other clients send at about the same time, and at times an old one.
func (c call) someIDs() (ids []string) {
	for range 1 + c.random.IntN(4) {
		ids = append(ids, c.recent(40*time.Millisecond, 30))
	}
	if c.random.IntN(4) == 0 {
		ids = append(ids, fmt.Sprint("id", c.random.IntN(1+int(time.Since(c.began)/(40*time.Millisecond)))))
	}
	c.locked(func() {
		for _, id := range ids {
			c.spread.sent[id] = true
		}
	})
	return ids
}

// recordsOf returns a record for each ID, whose value no other has.
func (c call) recordsOf(ids []string, copyNumber int) (records []record.Record) {
	for i, id := range ids {
		records = append(records, record.Record{ID: id, Value: fmt.Appendf(nil, "%s/%d/%d", c.name, copyNumber, i), Partition: broker.AnyPartition})
	}
	return records
}

// noteAnswer notes the answer to an append, or to a committed transaction.
func (c call) noteAnswer(parts []broker.Partition, records []record.Record, results []record.Result) {
	if c.syncNever { // It promises nothing.
		return
	}
	for i, r := range results {
		c.locked(func() { c.spread.acknowledged[records[i].ID] = true })
		if !r.Duplicate {
			c.saw(parts[r.Partition], r.Offset, records[i].Value)
		} else if len(parts) > 1 {
			c.count("duplicates across partitions", 1)
		}
	}
}

// sendAsRivals sends the same IDs to several partitions at once, through any nodes.
func (c call) sendAsRivals() error {
	ids, failures := c.someIDs(), make([]error, 1+c.random.IntN(3))
	var sending sync.WaitGroup
	for i := range failures {
		p, pick := c.nodes[c.random.IntN(c.reach)].process.Load(), c.random.Int32()
		if p == nil || !p.View().Ready() {
			p = c.process
		}
		records := c.recordsOf(ids[c.random.IntN(len(ids)):], i)
		sending.Go(func() {
			topic, err := p.Topic(c.ctx, spreadTopic)
			if failures[i] = err; err != nil {
				return
			}
			for j := range records {
				if topic.Settings.DedupAnyRouting {
					records[j].Partition = pick % int32(len(topic.Partitions))
				}
			}
			var results []record.Result
			if results, failures[i] = p.AppendRouted(c.ctx, topic, records, true); failures[i] == nil {
				c.noteAnswer(broker.PartitionsOf(topic), records, results)
			}
		})
	}
	sending.Wait()
	return errors.Join(failures...)
}

// sendInOrder has several appends to one partition under way at once, and checks that they keep their order.
func (c call) sendInOrder() error {
	topic, err := c.Topic(c.ctx, spreadTopic)
	if err != nil {
		return err
	}
	parts := broker.PartitionsOf(topic)
	to := parts[c.random.IntN(len(parts))]
	if _, _, err := c.Leading(c.ctx, acl.Write, to); err != nil {
		return err
	}
	var answered sync.WaitGroup
	var answers [3][]record.Result
	for i := range answers {
		records := c.recordsOf(c.someIDs(), i)
		answered.Add(1)
		c.AppendAsync(c.ctx, to, &partition.AppendRequest{Records: records}, func(results []record.Result, _ error) {
			defer answered.Done()
			answers[i] = results
			c.noteAnswer(parts, records, results)
		})
	}
	answered.Wait()
	stored := slices.DeleteFunc(slices.Concat(answers[:]...), func(r record.Result) bool { return r.Duplicate })
	if !slices.IsSortedFunc(stored, func(a, b record.Result) int { return int(a.Offset - b.Offset) }) {
		c.t.Errorf("the appends of %s to %s changed their order: %+v", c.name, to, answers)
	}
	return nil
}

// sendInTxn writes IDs to several partitions in a transaction, which it may keep open for seconds, and may abort.
func (c call) sendInTxn() error {
	topic, err := c.Topic(c.ctx, spreadTopic)
	if err != nil {
		return err
	}
	session, records := uint64(1+c.client), c.recordsOf(c.someIDs(), 0)
	for i := range records {
		if topic.Settings.DedupAnyRouting {
			records[i].Partition = c.random.Int32N(int32(len(topic.Partitions)))
		}
	}
	c.locked(func() { c.spread.sessions[session] = true })
	prepared, results, err := c.PrepareTxn(c.ctx, session, []broker.TxnAppend{{Topic: topic, Records: records}}, nil)
	if err != nil {
		return err
	}
	time.Sleep(5 * time.Second >> c.random.IntN(12))
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if c.random.IntN(3) == 0 {
		c.locked(func() {
			for _, r := range records {
				c.spread.aborted[string(r.Value)] = true
			}
		})
		c.count("aborts with IDs", 1)
		return c.AbortSession(brief, session)
	}
	committed, err := c.CommitTxn(brief, prepared)
	if committed {
		c.count("commits with IDs", 1)
		c.noteAnswer(broker.PartitionsOf(topic), records, results[0])
	}
	return err
}

// operate does, about once a second, what an operator might do under load.
func (c call) operate() error {
	patient, cancel := context.WithTimeout(ctx, operatorsPatience)
	defer cancel()
	topic, err := c.Topic(patient, spreadTopic)
	if err != nil {
		return err
	}
	var event string
	switch pick, count := c.random.IntN(20), int32(len(topic.Partitions)); {
	case pick < 2 && !topic.Settings.DedupAnyRouting:
		event, err = "changes of routing", c.routeAnyhow(patient)
	case pick < 2 && count < spreadPartitions:
		event = "partitions added"
		_, err = c.AddPartitions(patient, spreadTopic, min(count+1+c.random.Int32N(2), spreadPartitions), nil, false)
	case pick == 2:
		event = "key rotations"
		_, err = c.RotateKey(patient)
	case pick == 3 && len(c.spread.backups) < backupsMax: // No other client uses them.
		event, err = "backups", c.backUp(patient)
	default:
		return nil
	}
	if c.note("%s through node %d: %v", event, c.NodeID(), err); err == nil {
		c.count(event, 1)
	}
	return err
}

func (c call) routeAnyhow(ctx context.Context) error {
	_, err := c.AlterTopic(ctx, spreadTopic, broker.Alteration{Changes: meta.Changes(settings.Values{"dedup.routing": "any"})})
	return err
}

func (c call) backUp(ctx context.Context) error {
	b := takenBackup{fs: memfs.New()}
	c.locked(func() { b.acknowledged = maps.Clone(c.spread.acknowledged) })
	_, err := backup.Store(ctx, b.fs, backupDir, c.Backup)
	if err == nil {
		c.spread.backups = append(c.spread.backups, b)
	}
	return err
}
