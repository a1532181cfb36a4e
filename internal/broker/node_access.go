package broker

import (
	"context"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// nodeAccess is all that a protocol can reach of the node. None of it checks rights, so a protocol
// authorizes before it shows any of it, and nothing that changes a shard belongs here.
type nodeAccess interface {
	// This node.
	NodeID() shard.NodeID
	ClusterID() string
	Clustered() bool
	Settings() *settings.Broker
	Hosts(shard.ID) bool
	Done() <-chan struct{}

	// The metadata.
	View() *meta.View
	FreshView(context.Context) (*meta.View, error)
	Rules() uint16

	// The cluster's nodes.
	Leader(shard.ID) shard.Leadership
	Alive(shard.NodeID) bool
	Full(shard.NodeID) bool
	NodeRules(shard.NodeID) uint16
	NodesForClients() []*meta.Node
	KafkaAddress(member *meta.Node, listener string) string

	// Starting the group commit of appends that are already authorized and queued.
	Dispatch()
	Commit()
}
