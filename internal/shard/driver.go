package shard

import "context"

// Driver orders, stores and applies the entries of a node's shards. The sequencer
// is the driver of a single node, and Raft that of a cluster member.
type Driver interface {
	Router

	// Start creates the shards that this node does not hold yet, durably.
	Start(ctx context.Context, specs ...Spec) error
	// Remove durably forgets shards, then deletes their files.
	Remove(ctx context.Context, ids ...ID) error
	// Replica returns this node's replica of a shard, or nil.
	Replica(id ID) Replica
	// Replicas returns every replica on this node, ordered by ID.
	Replicas() []Replica

	// Dispatch starts committing what has been proposed, and does not wait for it.
	Dispatch()
	// Commit is Dispatch for a caller with nothing else to do. If no commit is under
	// way it may run one on the calling goroutine, which saves a lone writer two hand-offs.
	Commit()

	// Checkpoint returns once a checkpoint begun after the call is durable for each shard
	// named, even one with no new entries. With no IDs it covers all that have new entries.
	Checkpoint(ctx context.Context, ids ...ID) error
	// Scrub returns once no journal file holds an entry applied before the call.
	Scrub(ctx context.Context) error

	// Close fails new proposals, finishes those under way, checkpoints, and closes every shard.
	Close() error
}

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
