package partition

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/queue"
	"github.com/oncelog/oncelog/internal/storage/batch"
)

// Package queue has the rules of queues, and this file is the partition's side of them.

var (
	_ = queue.HandleCommands(&commands, func(p *Partition) (*queue.State, queue.Host) { return &p.queues, queueHost{p} })
	_ = queue.HandleRequests(&requests, (*Partition).leadingQueues)
)

// queueHost implements queue.Host. Its caller holds mu.
type queueHost struct{ *Partition }

func (e Ends) forQueues() queue.Ends {
	return queue.Ends{Start: e.Start, Stable: e.Stable, High: e.High}
}

func (h queueHost) Ends() queue.Ends { return h.state.Ends.forQueues() }

func (h queueHost) HasOpen(txn queue.Txn) bool {
	open := h.txns[txn.ProducerID]
	return open != nil && open.Epoch == txn.Epoch && open.Number == txn.Number
}

func (h queueHost) Rewound() { h.voidPlans() }

// leadQueues ends the leases of the last term, and begins to serve queues if this replica leads.
func (p *Partition) leadQueues(term uint64, leading bool) {
	var next *queue.Leader
	if leading {
		next = p.queues.Lead(term, queue.Log{
			Name: p.String(), Self: p.env.Self, Segments: p.log, Count: p.countForQueue, Commit: func() { p.opts.Commit() },
			Ends:    func() queue.Ends { return p.Ends().forQueues() },
			Decoder: func() batch.Decoder { return batch.Decoder{Partition: p.env.Spec.Index, ID: p.Config().idSource()} },
			Sent:    func(bytes int) { p.bytesOut.Add(int64(bytes)) },
		})
	}
	if last := p.queueLeader.Swap(next); last != nil {
		last.End()
	}
}

func (p *Partition) leadingQueues() (*queue.Leader, error) {
	if l := p.queueLeader.Load(); l != nil {
		return l, nil
	}
	return nil, fault.New(fault.NotLeader, "this node does not lead %s", p)
}

// countForQueue counts the data records in [from, to). The count of a long backlog may be an estimate.
func (p *Partition) countForQueue(ctx context.Context, from, to int64, uncommitted bool) (int64, error) {
	const readBytesMax = 64 << 20
	if from >= to {
		return 0, nil
	}
	tallied, err := p.tally(ctx, &TallyRequest{Spans: []Span{{From: from, To: to}}, ReadBytes: readBytesMax}, uncommitted)
	if err != nil {
		return 0, err
	}
	return tallied.Records[0], nil
}

// trimQueues follows a move of the log start.
func (p *Partition) trimQueues(wall int64) {
	ends := p.state.Ends
	for _, name := range p.queues.Trim(ends.Start, ends.Deleted, wall) {
		if p.queueLeader.Load() != nil {
			p.env.Log.Warn("records were deleted before a queue had settled them", "partition", p.String(), "queue", name, "start", ends.Start)
		}
	}
}

// placeQueues fills in the offsets of those positions that are queues'. One that has
// not been opened here may yet start from the earliest record.
func (p *Partition) placeQueues(positions []Position, start int64) {
	for i := range positions {
		if at := &positions[i]; at.Queue != 0 {
			needs, _ := p.queues.Needs(queue.Ref{Name: at.Name, Incarnation: at.Queue})
			at.Offset = max(needs, start)
		}
	}
}

// kindOfHolder names what holds back retention.
func kindOfHolder(isQueue bool) string {
	if isQueue {
		return "queue"
	}
	return "cursor"
}

// QueueStats describes every queue of the partition, or none unless this replica leads.
func (p *Partition) QueueStats(ctx context.Context) ([]queue.Stats, error) {
	l := p.queueLeader.Load()
	if l == nil {
		return nil, nil
	}
	stats, err := l.Describe(ctx, &queue.DescribeRequest{})
	if err != nil {
		return nil, err
	}
	return *stats, nil
}

// Queues returns the partition's queues, or none unless this replica leads.
func (p *Partition) Queues() []queue.Ref {
	if l := p.queueLeader.Load(); l != nil {
		return l.Queues()
	}
	return nil
}

// QueuesWithDueLetters returns the queues that may have dead records without copies, or none unless this replica leads.
func (p *Partition) QueuesWithDueLetters() []queue.Ref {
	if l := p.queueLeader.Load(); l != nil {
		return l.WithDueLetters()
	}
	return nil
}

// NoteCopyFailure has this term's descriptions of a queue say why its dead records cannot be copied. Empty text clears that.
func (p *Partition) NoteCopyFailure(ref queue.Ref, text string) {
	if l := p.queueLeader.Load(); l != nil {
		l.NoteCopyFailure(ref, text)
	}
}
