package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"runtime"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/shard"
)

// Config is what a member is opened with.
type Config struct {
	engine.Config
	ClusterID string

	// Listener takes peers' connections, and is closed with the driver. Address is where they reach it.
	Listener net.Listener
	Address  string
	// Dial connects to a peer, and is called afresh for each connection. The default is TCP.
	// To use TLS, wrap both it and Listener.
	Dial DialFunc

	// Founders lists the first members of a new cluster, this node among them. Once all have
	// answered, each creates the Meta shard. A wiped founder finds that the cluster exists,
	// and waits to be rebuilt. It is empty for a node that joins, or grows from a single node.
	Founders map[shard.NodeID]string
	Meta     shard.Spec

	// Serve answers Ask. from is zero, since its caller need not be a member.
	Serve func(ctx context.Context, from shard.NodeID, op shard.Code, req any) (reply any, err error)

	// Recovered, if set, may change each machine that a recovery goes on from, before any other node copies it.
	Recovered func(kept shard.Machine, outcome Outcome) error
	// Spared, if set, is shown each machine that a recovery leaves as it is, while another shard of the
	// same kind and name goes on from a copy. It must not change the machine's state.
	Spared func(shard.Machine)
	// Expelled, if set, is told once if the cluster has recovered without this node. It must not wait.
	Expelled func(error)

	// Tick is the time between heartbeats. A peer is down after 10 silent ticks. The default is 100 ms.
	Tick time.Duration
	// StallAfter is how long a write may take before the node gives up its leaderships. The default is 5 s.
	StallAfter time.Duration
	// BalanceAfter is how long a preferred leader must have been up before it is
	// handed its shards. The default is 5 s.
	BalanceAfter time.Duration
	// LogBytesMax bounds the applied entries that are kept in memory for lagging replicas.
	// Proposals wait while a quarter as much is under way.
	// The default is 16 MiB for each processor, from 64 to 512 MiB.
	LogBytesMax int64
	// CopyBytesPerSecond throttles the snapshots that this node sends. The default is 256 MiB.
	CopyBytesPerSecond int64

	Faults Faults // only for simulations
}

// DialFunc connects to a peer's address.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// DialTCP is the default DialFunc. It resolves a name each time.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func (c Config) withDefaults() (_ Config, err error) {
	if c.Config, err = c.WithDefaults(); err != nil {
		return c, err
	}
	if c.SyncNever {
		return c, fault.New(fault.PolicyViolation, "a member of a cluster cannot run with --sync never: a vote or an entry that it forgot could lose acknowledged writes")
	}
	if c.NodeID < 0 || len(c.Founders) > 0 && c.Founders[c.NodeID] == "" {
		return c, errors.New("cluster: the node's ID must be positive, and among the founders if there are any")
	}
	if c.Dial == nil {
		c.Dial = DialTCP
	}
	c.Tick = cmp.Or(c.Tick, 100*time.Millisecond)
	c.StallAfter = cmp.Or(c.StallAfter, 5*time.Second)
	c.BalanceAfter = cmp.Or(c.BalanceAfter, 5*time.Second)
	c.LogBytesMax = cmp.Or(c.LogBytesMax, int64(min(max(runtime.GOMAXPROCS(0), 4), 32))*16<<20)
	c.CopyBytesPerSecond = cmp.Or(c.CopyBytesPerSecond, 256<<20)
	return c, nil
}

// queueBytesMax bounds the entries waiting for one peer. Past it they are dropped, and Raft sends
// them again. One follower of one group may leave a quarter as much unacknowledged.
func (c *Config) queueBytesMax() int64 { return max(c.LogBytesMax, 64<<20) }

// Plan says where a shard should live. Its leader works towards that one step at a time:
// add a learner, let it catch up, promote it, hand over leadership, remove.
type Plan struct {
	Spec shard.Spec
	// Version rises whenever Voters or Learners may have changed. A leader ignores a plan
	// that is older than one that the group has acted on.
	Version uint64
	// Founders is the same on every node, and never changes.
	Founders []shard.Founder
	Voters   []shard.NodeID // the first is the preferred leader
	Learners []shard.NodeID // which follow and never vote
}

// Group is a shard's members as its leader last announced them. Callers must not change the slices.
type Group struct {
	Leader   shard.NodeID   `cbor:"1,keyasint,omitempty"` // zero, with the rest empty, if none is known
	Term     uint64         `cbor:"2,keyasint,omitempty"`
	Voters   []shard.NodeID `cbor:"3,keyasint,omitempty"` // each list is sorted
	Learners []shard.NodeID `cbor:"4,keyasint,omitempty"`
	InSync   []shard.NodeID `cbor:"5,keyasint,omitempty"` // the voters that keep up
	// Following is the learners that keep up.
	Following []shard.NodeID `cbor:"6,keyasint,omitempty"`
}

// Stats describes a member. Its counts start at Open.
type Stats struct {
	engine.Stats
	Leading, Asleep, Leaderless int // replicas
	UnderReplicated             int // led here, with a voter that does not keep up
	PeersAlive                  int
	LogBytes                    int64
	Elections                   uint64 // won here
	SnapshotsSent               uint64
	SnapshotsInstalled          uint64
	SnapshotBytesSent           uint64
	DeltasInstalled             uint64 // the snapshots that were not whole copies
}
