package shard

import "context"

// NodeCaller is a Driver that can reach the other nodes themselves, and not only the
// leaders of shards. It carries work that each replica must do on its own disk.
type NodeCaller interface {
	// CallNode delivers req to the NodeHandler of another node, once, and returns its reply.
	// It may take as long as ctx lasts, and fails with a retriable error if the node is out of reach.
	CallNode(ctx context.Context, node NodeID, op Op, req any) (reply any, err error)
	// HandleNode says who answers the calls that reach this node.
	HandleNode(NodeHandler)
}

// NodeHandler answers a call to a node. req and the reply are pointers to op's types.
type NodeHandler func(ctx context.Context, op Op, req any) (reply any, err error)
