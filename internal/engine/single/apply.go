package single

import (
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/journal"
)

// proposal goes with one record of a batch.
type proposal struct {
	replica *replica
	done    shard.Completion

	record journal.Record
	next   *proposal // the replica's next in the batch
	reply  any
}

// finish applies a batch that has been written, and releases its replies.
func (d *Driver) finish(b *engine.Batch[proposal]) {
	if b.Err != nil {
		d.cfg.Log.Error("a write was not acknowledged", "error", b.Err)
		for i := range b.Items {
			b.Items[i].done.Complete(nil, b.Err)
		}
		return
	}
	d.applyBatch(b)
	d.checkpointer.Grew()
	for i := range b.Items {
		shard.Complete(b.Items[i].done, b.Items[i].reply)
	}
}

// applyBatch applies the batch's shards side by side. It holds applyMu until all are flushed,
// so a checkpoint finds every shard at one position of the journal.
func (d *Driver) applyBatch(b *engine.Batch[proposal]) {
	d.applyMu.Lock()
	defer d.applyMu.Unlock()
	d.appliersMu.Lock()
	defer d.appliersMu.Unlock()
	records := b.Records()
	for i := range b.Items {
		p := &b.Items[i]
		p.record, records, _ = journal.NextRecord(records) // They were encoded here, one for each proposal.
		r := p.replica
		if r.last == nil {
			r.extent.Touch(b.Start, b.End())
			d.appliers.Add(r.spec.ID, task{first: p})
		} else {
			r.last.next = p
		}
		r.last = p
	}
	d.appliers.RunAll()
	d.applied.Store(uint64(b.End()))
	d.entries.Add(uint64(len(b.Items)))
}

// task is one shard's proposals in one batch.
type task struct{ first *proposal }

func (t *task) run() {
	r := t.first.replica
	for p := t.first; p != nil; p = p.next {
		p.reply = r.apply(p.record)
	}
	r.flush()
	r.last = nil
	if err := r.failure(); err != nil {
		for p := t.first; p != nil; p = p.next {
			p.reply = err
		}
	}
}
