package queue

import "github.com/oncelog/oncelog/internal/shard"

// A mirror moves a queue to where its source's is, until the queue is used here.

// Follow opens a queue if need be, and moves it unless it is in use. It is safe to send again.
var Follow = shard.Define[FollowRequest, Following](0x02d4, shard.ModeCommand, "queue.Follow").Since(shard.Rules2)

// FollowRequest has the source's start offset, which may lie past the end of the copy.
type FollowRequest struct {
	Open OpenRequest `cbor:"1,keyasint"`
	// AsOf is an index of the metadata from before it was read. A late request, whose AsOf is lower, changes nothing.
	AsOf uint64 `cbor:"2,keyasint"`
}

// Following is how a queue stands towards a mirror.
type Following struct {
	// Own says that it has given out a job or been moved here, so it no longer follows.
	Own bool `cbor:"1,keyasint,omitempty"`
	// Start is where a mirror has put it, or -1.
	Start int64 `cbor:"2,keyasint,omitempty"`
}

func (q *queue) unused() bool {
	return q.LastLease == 0 && (q.Epoch == q.Born || q.Epoch == q.Followed)
}

func (q *queue) following() *Following {
	if q == nil || q.Followed == 0 {
		return &Following{Own: q != nil && !q.unused(), Start: -1}
	}
	return &Following{Own: !q.unused(), Start: q.Frontier}
}

// Following says how a queue stands, which need not be open.
func (s *State) Following(ref Ref) *Following {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(ref).following()
}

func (s *State) follow(host Host, e *shard.Entry, req *FollowRequest) (*Following, error) {
	if _, refusal := s.open(host, e, &req.Open); refusal != nil {
		return nil, refusal
	}
	q := s.find(req.Open.Queue)
	if q.unused() && req.AsOf >= q.FollowedAsOf {
		q = q.seek(e.Index, max(req.Open.Start, host.Ends().Start))
		q.Followed, q.FollowedAsOf, s.queues[q.Ref.Name] = e.Index, req.AsOf, q
		host.Rewound()
	}
	return q.following(), nil
}
