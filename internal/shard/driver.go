package shard

import "context"

// Replica is one node's copy of a shard.
type Replica interface {
	Spec() Spec
	Machine() Machine
	Status() Status

	// Propose copies head and body, which together are an encoded command, into the
	// queue. A goroutine's proposals are applied in the order made. Nothing need happen
	// until the next Dispatch or Commit. It blocks only while the queue or the journal is
	// full, and then only until ctx ends. done is called exactly once, perhaps before
	// Propose returns: with fault.NotLeader if this replica does not lead.
	Propose(ctx context.Context, op Code, head, body []byte, done Completion)

	// Barrier returns once this replica, as leader, has applied every entry that was
	// acknowledged before the call, so that a read after it is linearizable.
	Barrier(ctx context.Context) error

	// Now reads the shard's clock: no entry proposed later has an earlier Clock.
	Now() Time
}

// Completion receives a proposal's outcome: Apply's reply once the entry is durable
// and flushed, or an error. An error other than Apply's refusal leaves open whether
// the entry took effect. It runs on the driver's goroutine and must not block.
type Completion interface {
	Complete(reply any, err error)
}

// CompletionFunc makes a function a Completion.
type CompletionFunc func(reply any, err error)

// Complete calls f.
func (f CompletionFunc) Complete(reply any, err error) { f(reply, err) }

// Status is a replica's standing at one moment.
type Status struct {
	Leading bool
	Term    uint64
	Applied uint64
	Err     error // why the replica has stopped, if it has
}

// Router delivers messages to shards, wherever they are led.
type Router interface {
	// Send delivers req to the shard's leader and returns its reply. A shard that has been
	// removed gives fault.UnknownShard. Send waits out an election while ctx lasts, but does
	// not repeat a command that may have taken effect: that gives a retriable error.
	Send(ctx context.Context, to ID, op Op, req any) (reply any, err error)
	// Leader says who leads a shard, as far as this node knows.
	Leader(id ID) Leadership
	// Rules returns the version of the rules in force: the newest that every node is known to
	// have. It never falls, and no entry that this node proposes later has a lower one.
	Rules() uint16
}

// Leadership is who leads a shard, and which replicas keep up.
type Leadership struct {
	Node   NodeID // zero while there is no leader
	Term   uint64
	InSync []NodeID
	// Following is the replicas that keep up and do not vote.
	Following []NodeID
}
