package shard

import "context"

// NodeHandler answers a call to a node. req and the reply are pointers to op's types.
type NodeHandler func(ctx context.Context, op Op, req any) (reply any, err error)
