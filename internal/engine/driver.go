package engine

import (
	"context"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// Driver orders, stores and applies the entries of a node's shards. It is all that a node needs
// of the single-node driver or of the Raft driver.
type Driver interface {
	shard.Router

	// Start creates the shards that this node does not hold yet, durably.
	Start(ctx context.Context, specs ...shard.Spec) error
	// Remove durably forgets shards, then deletes their files.
	Remove(ctx context.Context, ids ...shard.ID) error
	// Replica returns this node's replica of a shard, or nil.
	Replica(id shard.ID) shard.Replica
	// Replicas returns every replica on this node, ordered by ID. Callers must not change the slice.
	Replicas() []shard.Replica

	// Dispatch starts committing what has been proposed, and does not wait for it.
	Dispatch()
	// Commit is Dispatch for a caller with nothing else to do. If no commit is under
	// way it may run one on the calling goroutine, which saves a lone writer two hand-offs.
	Commit()

	// Checkpoint returns once a checkpoint begun after the call is durable for each shard
	// named, even one with no new entries. With no IDs it covers all that have new entries.
	Checkpoint(ctx context.Context, ids ...shard.ID) error
	// Scrub returns once no journal file holds an entry applied before the call.
	Scrub(ctx context.Context) error

	// Err returns why this node cannot store entries now, or nil if it can.
	Err() error
	// Stats returns the driver's figures now.
	Stats() Stats
	// NodeRules returns the newest version of the rules that a node has, or zero if that is not known.
	NodeRules(id shard.NodeID) uint16

	// Cut checkpoints every shard, and hard-links each one's files to linkDir/Spec.Dir/Name.
	// linkDir must be on the data's file system, and the caller removes it. A linked file
	// may go on growing, so only its first Size bytes belong to the cut. Writes go on meanwhile.
	// A single node cuts all shards at one position of its journal. A member of a cluster
	// cuts each at the last entry that it has applied.
	Cut(ctx context.Context, linkDir string) (*Cut, error)
	// CutShards is Cut for some shards. It calls captured with their indexes as soon as their
	// states are fixed, which is before the slow work of syncing them.
	CutShards(ctx context.Context, linkDir string, ids []shard.ID, captured func(map[shard.ID]uint64)) (*Cut, error)
	// Pause has this node's new proposals wait for up to limit, and returns once those under way
	// are committed. It replaces the earlier pause that the same node asked for, so a limit of zero ends that.
	Pause(ctx context.Context, by shard.NodeID, limit time.Duration) error

	// CallNode delivers req to a node's handler, once, and returns its reply. It carries work
	// that each replica must do on its own disk. It may take as long as ctx lasts, and fails
	// with a retriable error if a member of the cluster is out of reach.
	CallNode(ctx context.Context, node shard.NodeID, op shard.Op, req any) (reply any, err error)
	// HandleNode says who answers the calls that reach this node.
	HandleNode(shard.NodeHandler)

	// Rebuild stops this node's damaged replica of a shard, so that its leader replaces it.
	// It refuses if the other replicas cannot do without this one, as on a single node.
	Rebuild(id shard.ID, cause error) error
	// StepDown starts to hand a shard that this node leads to another replica, if one can take it.
	StepDown(id shard.ID)

	// Close fails new proposals, finishes those under way, checkpoints, and closes every shard.
	Close() error
}
