package sim

import (
	"fmt"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/repair/backup"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
)

// checkSpread checks the topic once the faults and the clients have stopped.
func (h *history) checkSpread() {
	h.eventually(h.settled)
	topic := h.awaitNoClaims(h.running()...)
	var records []record.Record
	for _, part := range broker.PartitionsOf(topic) {
		records = append(records, h.checkLog(part, 0)...)
	}
	h.checkOnce("the topic", h.running()[0], topic, records, h.spread.acknowledged)
}

// checkRestored checks the topic in a store made from a backup.
func (h *history) checkRestored(b takenBackup) {
	_, err := backup.Restore(b.fs, backupDir, dataDir, func(int64) error { return nil })
	h.check(err)
	restored, err := brokertest.Open(brokertest.Config{FS: b.fs, Dir: dataDir})
	h.check(err)
	defer restored.Close()
	p := &process{Broker: restored}
	topic := h.awaitNoClaims(p)
	var records []record.Record
	for _, part := range broker.PartitionsOf(topic) {
		records = append(records, h.read(p, part).records...)
	}
	h.checkOnce("the restored topic", p, topic, records, b.acknowledged)
}

// awaitNoClaims aborts the transactions that were left open, and waits until no replica has a claim or an outcome.
func (h *history) awaitNoClaims(nodes ...*process) (topic *meta.Topic) {
	h.eventually(func() error {
		for session := range h.spread.sessions {
			if err := nodes[0].AbortSession(ctx, session); err != nil {
				return err
			}
		}
		v, err := nodes[0].FreshView(ctx)
		if err != nil {
			return err
		}
		topic = v.Topics.Get(spreadTopic)
		for _, part := range broker.PartitionsOf(topic) {
			// This has the leader apply all that its predecessor acknowledged.
			if _, err := nodes[0].Tell(ctx, part); err != nil {
				return err
			}
			for _, p := range nodes {
				r := p.Driver().Replica(part.Shard)
				if r == nil {
					continue
				}
				if st := r.Machine().(*partition.Partition).Stats(); st.Claims.Claims+st.Claims.Outcomes+st.LockedIDs+st.OpenTxns > 0 {
					return fmt.Errorf("%s on node %d is left with %+v, %d locked IDs and %d open transactions", part, p.NodeID(), st.Claims, st.LockedIDs, st.OpenTxns)
				}
			}
		}
		return nil
	})
	return topic
}

// checkOnce wants no ID twice among a topic's records, and each acknowledged one there. It then sends
// every ID again, to learn whether the topic remembers exactly those of its records.
func (h *history) checkOnce(name string, via *process, topic *meta.Topic, records []record.Record, acknowledged map[string]bool) {
	stored := map[string]record.Record{}
	for _, r := range records {
		if first, twice := stored[r.ID]; twice {
			h.t.Errorf("%s has an ID twice: %s, from %s and from %s", name, r.ID, first.Value, r.Value)
		}
		if stored[r.ID] = r; h.spread.aborted[string(r.Value)] {
			h.t.Errorf("%s has %s, whose transaction was not committed", name, r.Value)
		}
	}
	var again []record.Record
	for _, id := range slices.Sorted(maps.Keys(h.spread.sent)) {
		if _, ok := stored[id]; !ok && acknowledged[id] {
			h.t.Errorf("%s has no record of an acknowledged ID: %s", name, id)
		}
		again = append(again, record.Record{ID: id, Value: []byte("again")})
	}
	if len(again) == 0 {
		return
	}
	results, err := via.AppendRouted(ctx, topic, again, false)
	h.check(err)
	for i, result := range results {
		switch r, ok := stored[again[i].ID]; {
		case ok && !result.Duplicate:
			h.t.Errorf("%s has an ID twice: %s, from %s and from sending it again at the end", name, r.ID, r.Value)
		case !ok && result.Duplicate:
			h.t.Errorf("%s remembers an ID that has no record: %s", name, again[i].ID)
		}
	}
}
