package powercut

import (
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// transaction is a transaction's fate in the model.
type transaction struct {
	open        bool
	committedIn int // the operation that committed it, or zero
}

// write is a record that a partition stored.
type write struct {
	record.Record
	op  int
	txn *transaction // nil outside one
}

func (w write) committedBy(op int) bool {
	return w.op <= op && (w.txn == nil || w.txn.committedIn != 0 && w.txn.committedIn <= op)
}

// txnModel is all that one partition ever stored, in order.
type txnModel []write

// holder returns the write that makes an ID a duplicate, or locks it, if one does.
func (m txnModel) holder(id string, op int) *write {
	for i, w := range m {
		if w.ID == id && w.Value != nil && (w.committedBy(op) || w.op <= op && w.txn.open) {
			return &m[i]
		}
	}
	return nil
}

func show(r record.Record) string {
	if r.Value == nil {
		return fmt.Sprintf("%d:%s deleted", r.Offset, r.Key)
	}
	return fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value)
}

// checkRecords holds what a reader of committed data got to the first op operations.
func (m txnModel) checkRecords(op int, got []record.Record, stable int64) {
	committed, latest := map[string]bool{}, map[string]record.Record{}
	for _, w := range m {
		if w.committedBy(op) && w.Offset < stable {
			committed[show(w.Record)], latest[string(w.Key)] = true, w.Record
		}
	}
	last := map[string]record.Record{}
	for _, r := range got {
		if last[string(r.Key)] = r; !committed[show(r)] {
			failf("%s was read, but never committed", show(r))
		}
	}
	for key, want := range latest {
		switch r, ok := last[key]; {
		case ok && r.Offset == want.Offset, !ok && want.Value == nil:
		case want.Value == nil:
			failf("%s came back after %s", show(r), show(want))
		default:
			failf("%s, the latest value, is lost", show(want))
		}
	}
}

// checkEnded holds the ends to a moment when no transaction is open.
func (m txnModel) checkEnded(op int, ends partition.Ends) {
	if ends.Stable != ends.High {
		failf("the last stable offset is stuck: %+v", ends)
	}
	for _, w := range m {
		if w.op <= op && w.Offset >= ends.High {
			failf("the log has lost %s: %+v", show(w.Record), ends)
		}
	}
}

// consume reads a partition as Kafka's Java consumer does at read_committed, a little at a
// time, and checks that it reaches the end that it is told.
func (n *node) consume(p broker.Partition) (records []record.Record) {
	machine, _, err := n.Leading(ctx, acl.Read, p)
	check(err)
	var decoder batch.Decoder
	for position := machine.Ends().Start; ; {
		result := must(machine.Fetch(partition.FetchRequest{Offset: position, MaxBytes: 400, AtLeastOne: true, Committed: true}))
		if result.Data == nil {
			if position != result.Ends.Stable {
				failf("a consumer of %s stops at %d, short of %+v", p, position, result.Ends)
			}
			return records
		}
		data := must(result.Data.AppendTo(nil))
		result.Data.Release()
		aborting, waiting := map[int64]bool{}, result.Aborted
		for b := range batch.All(data) {
			for i := len(waiting) - 1; i >= 0; i-- {
				if waiting[i].FirstOffset <= b.LastOffset() {
					aborting[waiting[i].ProducerID] = true
					waiting = slices.Delete(waiting, i, i+1)
				}
			}
			switch {
			case b.Count() == 0:
				failf("%s has an empty batch at %d", p, b.BaseOffset())
			case b.Control() && !must(b.Marker()).Commit:
				delete(aborting, b.ProducerID())
			case !b.Transactional() || !aborting[b.ProducerID()]:
				records = must(decoder.Append(records, b))
			}
			position = b.NextOffset()
		}
	}
}
