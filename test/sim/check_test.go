package sim

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
)

// contents is the committed records of one replica.
type contents struct {
	records []record.Record
	ends    partition.Ends
}

func (w *world) read(p *process, part broker.Partition) (c contents) {
	machine := p.Driver().Replica(part.Shard).Machine().(*partition.Partition)
	for req := (partition.ReadRequest{To: -1, SkipDeleted: true}); ; {
		reply, err := machine.Read(ctx, &req)
		w.check(err)
		if c.records, c.ends = append(c.records, reply.Records...), reply.Ends; reply.Next <= req.From {
			return c
		}
		req.From = reply.Next
	}
}

// latest is what compaction must keep, however far each replica has got with it.
func (c contents) latest() map[string]string {
	values := map[string]string{}
	for _, r := range c.records {
		if values[string(r.Key)] = string(r.Value); r.Value == nil {
			delete(values, string(r.Key))
		}
	}
	return values
}

// agreed waits for a partition to be at rest, and returns what all its replicas hold.
func (w *world) agreed(part broker.Partition, compacted bool) contents {
	var copies []contents
	w.eventually(func() error {
		if err := w.settled(); err != nil {
			return err
		}
		ends, err := w.running()[0].Tell(ctx, part)
		if err != nil {
			return err
		}
		copies = nil
		for _, p := range w.running() {
			if p.Driver().Replica(part.Shard) == nil {
				continue
			}
			c := w.read(p, part)
			if copies = append(copies, c); c.ends != *ends || ends.Stable != ends.High {
				return fmt.Errorf("%s ends at %+v on node %d, and at %+v on its leader", part, c.ends, p.NodeID(), *ends)
			}
		}
		return nil
	})
	for _, c := range copies[1:] {
		if compacted && !maps.Equal(c.latest(), copies[0].latest()) {
			w.t.Errorf("the replicas of %s differ:\n%v\n%v", part, c.latest(), copies[0].latest())
		} else if !compacted && !reflect.DeepEqual(c.records, copies[0].records) {
			w.t.Errorf("the replicas of %s differ, with %d and %d records", part, len(c.records), len(copies[0].records))
		}
	}
	return copies[0]
}

func (h *history) verify() {
	h.checkLog(h.trimmed, h.trimTo)
	h.checkDedup(h.checkLog(h.dedup, 0))
	h.checkTxns(h.checkLog(h.pair[0], 0), h.checkLog(h.pair[1], 0))
	h.checkKeys(h.agreed(h.kv, true).latest())
	h.checkIDSet()
	h.checkQueue()
	h.checkSpread()
}

// checkLog finds each record that was acknowledged or read at its offset, and no value twice.
func (h *history) checkLog(p broker.Partition, trimTo int64) []record.Record {
	c := h.agreed(p, false)
	if c.ends.Start > trimTo {
		h.t.Errorf("%s starts at %d, and was trimmed only to %d", p, c.ends.Start, trimTo)
	}
	values, offsets := map[int64]string{}, map[string]int64{}
	for _, r := range c.records {
		if first, twice := offsets[string(r.Value)]; twice {
			h.t.Errorf("%s has %.20q at %d and again at %d", p, r.Value, first, r.Offset)
		}
		values[r.Offset], offsets[string(r.Value)] = string(r.Value), r.Offset
	}
	for at, want := range h.stored {
		if at.partition == p && at.offset >= c.ends.Start && values[at.offset] != want {
			h.t.Errorf("offset %d of %s held %.20q, and now holds %.20q", at.offset, p, want, values[at.offset])
		}
	}
	return c.records
}

func (h *history) checkDedup(records []record.Record) {
	stored := map[string]bool{}
	for _, r := range records {
		if stored[r.ID] {
			h.t.Errorf("the ID %s is stored twice", r.ID)
		}
		stored[r.ID] = true
	}
	for id := range h.ids {
		if !stored[id] {
			h.t.Errorf("the ID %s was acknowledged, and is not stored", id)
		}
	}
}

func (h *history) checkTxns(first, second []record.Record) {
	halves := map[string]int{}
	for name := range h.txns {
		halves[name] = 0
	}
	for _, r := range slices.Concat(first, second) {
		halves[string(r.Value)]++
	}
	for name, n := range halves {
		if n != 2 {
			h.t.Errorf("transaction %s has %d of its 2 records (acknowledged: %v)", name, n, h.txns[name])
		}
	}
}

func (h *history) checkKeys(latest map[string]string) {
	for key, k := range h.values {
		if got := latest[key]; got != k.acknowledged && !slices.Contains(k.unsure, got) {
			h.t.Errorf("key %s is %q, and was set to %q, or perhaps one of %q", key, got, k.acknowledged, k.unsure)
		}
	}
}
