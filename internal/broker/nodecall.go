package broker

import (
	"context"
	"fmt"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// nodeHandlers answer the messages that are for a node, and not for a shard. Their codes are 0x06xx.
var nodeHandlers = map[shard.Code]func(*Broker, context.Context, any) (any, error){}

// handleNode says how a node answers a message. Call it from init. The handler checks
// no rights: the node that calls has.
func handleNode[Req, Reply any](m *shard.Message[Req, Reply], handle func(*Broker, context.Context, *Req) (*Reply, error)) {
	nodeHandlers[m.Code()] = func(b *Broker, ctx context.Context, req any) (any, error) {
		return handle(b, ctx, req.(*Req))
	}
}

// serveNode is this node's shard.NodeHandler. A call ends when the broker closes.
func (b *Broker) serveNode(ctx context.Context, op shard.Op, req any) (any, error) {
	handle := nodeHandlers[op.Code()]
	if handle == nil {
		return nil, fault.New(fault.Unsupported, "node %d takes no request of type %s", b.NodeID(), op)
	}
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	return handle(b, ctx, req)
}

// whileOpen returns a context that also ends when the broker begins to close.
func (b *Broker) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(b.life, func() { cancel(errClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// callNode sends a message, once, to any node, this one included.
func callNode[Req, Reply any](ctx context.Context, b *Broker, node shard.NodeID, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	var reply any
	var err error
	if node == b.NodeID() {
		reply, err = b.serveNode(ctx, m, req)
	} else if caller, ok := b.driver.(shard.NodeCaller); !ok {
		err = fault.New(fault.Unsupported, "node %d is not reachable from a store that runs alone", node)
	} else if reply, err = caller.CallNode(ctx, node, m, req); err != nil {
		err = fmt.Errorf("node %d: %w", node, err)
	}
	if err != nil {
		return nil, err
	}
	return reply.(*Reply), nil
}
