package engine

import (
	"context"

	"github.com/oncelog/oncelog/internal/shard"
)

// Driver is all that a node needs of the single-node driver or of the Raft driver.
type Driver interface {
	shard.Driver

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
	// States checkpoints shards that have no files, and returns them as Cut would.
	States(ctx context.Context, ids []shard.ID) (map[shard.ID]Saved, error)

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
}
