package mirror

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/retry"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/mirror/source"
)

const (
	// fetchWait is how long the source may hold a fetch for which it has no records.
	fetchWait = 500 * time.Millisecond
	// Small replies are spaced out, so that a trickle costs neither a sync nor a list of every partition for each record.
	trickleGap, trickleGapEach = 10 * time.Millisecond, 50 * time.Microsecond
	// A fetch that takes longer than this asks for no more the next time.
	fetchSlow = 2 * time.Second
	// topicIDsFrom is the first version of Fetch that names topics by their IDs.
	topicIDsFrom = 13
)

// A fetcher copies the parts that one of the source's brokers leads. It fetches while the last reply is being stored.
type fetcher struct {
	*session
	id    int32
	ready chan struct{} // says that a part has been added, or has room again
	added []*part       // under the session's lock

	// queue has the parts that were served last at its end, since a source fills its reply in order.
	queue []*part
	ask   int // the most bytes in the next reply
}

func (f *fetcher) run(ctx context.Context) {
	for f.throttle.wait(ctx, f.rate) == nil {
		parts, all := f.choose()
		if len(parts) == 0 {
			select {
			case <-f.ready:
			case <-ctx.Done():
			}
			continue
		}
		began := time.Now()
		bytes := f.fetch(ctx, parts, all)
		took := time.Since(began)
		f.throttle.charge(bytes, f.rate())
		switch {
		case bytes < f.ask/4 || took > fetchSlow:
			f.ask = max(f.ask/4, fetchBytesIdle)
		case bytes >= f.ask/2:
			f.ask = min(f.ask*4, fetchBytesMax)
		}
		if bytes < fetchBytesIdle/2 {
			_ = retry.Sleep(ctx, trickleGap+time.Duration(len(parts))*trickleGapEach-took)
		}
	}
}

// choose returns the parts that have room for more, and whether that is all of them.
func (f *fetcher) choose() (parts []*part, all bool) {
	var failed []*part
	f.mu.Lock()
	f.queue, f.added = append(f.added, f.queue...), nil
	f.queue = slices.DeleteFunc(f.queue, func(p *part) bool {
		if p.failed {
			failed = append(failed, p)
		} else if p.storingBytes < pendingBytesMax {
			parts = append(parts, p)
		}
		return p.failed
	})
	f.mu.Unlock()
	for _, p := range failed {
		f.giveBack(p, nil)
	}
	return parts, len(parts) == len(f.queue)
}

// fetch copies what one request brings, and returns its size.
func (f *fetcher) fetch(ctx context.Context, parts []*part, mayWait bool) (bytes int) {
	h := hold{of: f.inFlight}
	defer h.release()
	if f.ask > fetchBytesIdle {
		if mayWait = false; h.cover(ctx, f.ask) != nil {
			return 0
		}
	}
	asked := time.Now()
	replies, bytes, failure := f.request(ctx, parts, mayWait)
	if h.cover(ctx, bytes) != nil {
		return 0
	}
	f.mu.Lock()
	dials := f.dials[f.id]
	f.mu.Unlock()

	var served []*part
	moved, lost := map[*part]bool{}, map[*part]error{}
	for i, p := range parts {
		from, err := p.at.next, failure
		if err == nil && replies[i] != nil { // A source that enforces a quota leaves partitions out.
			err = f.take(ctx, p, replies[i], &arrival{asked, dials, &h})
		}
		if err != nil {
			moved[p], lost[p] = true, err
		} else if p.at.next > from {
			moved[p], served = true, append(served, p)
		}
	}
	f.node.Dispatch()
	f.queue = append(slices.DeleteFunc(f.queue, func(p *part) bool { return moved[p] }), served...)
	for p, err := range lost {
		if errors.Is(err, errLookAgain) {
			err = nil
		}
		f.giveBack(p, err)
	}
	return bytes
}

// request returns the reply for each part, or nil, and the size of their batches.
func (f *fetcher) request(ctx context.Context, parts []*part, mayWait bool) (replies []*kmsg.FetchResponseTopicPartition, bytes int, err error) {
	answer, err := f.origin.Client().Broker(int(f.id)).Request(ctx, f.newRequest(parts, mayWait))
	if err != nil {
		return nil, 0, source.Explain(err)
	}
	resp := answer.(*kmsg.FetchResponse)
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, 0, source.Explain(err)
	}
	type key struct {
		name  string
		id    meta.UUID
		index int32
	}
	found := make(map[key]*kmsg.FetchResponseTopicPartition, len(parts))
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			found[key{t.Topic, t.TopicID, p.Partition}], bytes = p, bytes+len(p.RecordBatches)
		}
	}
	replies = make([]*kmsg.FetchResponseTopicPartition, len(parts))
	for i, p := range parts {
		if resp.Version >= topicIDsFrom {
			replies[i] = found[key{id: p.at.topicID, index: p.Index}]
		} else {
			replies[i] = found[key{name: p.Topic, index: p.Index}]
		}
	}
	return replies, bytes, nil
}

func (f *fetcher) newRequest(parts []*part, mayWait bool) *kmsg.FetchRequest {
	const committed = 1
	req := kmsg.NewPtrFetchRequest()
	if rate := f.rate(); rate > 0 {
		f.ask = int(min(int64(f.ask), max(rate/4, 1)))
	}
	req.IsolationLevel, req.MinBytes, req.MaxBytes = committed, 1, int32(f.ask)
	if mayWait {
		req.MaxWaitMillis = int32(fetchWait.Milliseconds())
	}
	for _, p := range parts {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != p.Topic {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: p.Topic, TopicID: p.at.topicID})
		}
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = p.Index, p.at.offset(), int32(min(f.ask, stretchBytesMax))
		wanted.CurrentLeaderEpoch, wanted.LastFetchedEpoch = p.at.leaderEpoch, p.at.Epoch
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, wanted)
	}
	return req
}

// offset returns where to fetch from.
func (at *position) offset() int64 {
	if at.anchor != nil {
		return at.anchor.offset
	}
	return at.next
}
