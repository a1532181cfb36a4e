package node

import (
	"context"
	"fmt"
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/shard"
)

// handler answers one message that is for a node, and not for a shard.
type handler struct {
	code  shard.Code
	serve shard.NodeHandler
}

func handle[Req, Reply any](m *shard.Message[Req, Reply], serve func(context.Context, *Req) (*Reply, error)) handler {
	return handler{m.Code(), func(ctx context.Context, _ shard.Op, req any) (any, error) { return serve(ctx, req.(*Req)) }}
}

// handlers lists the messages that a node answers. Their codes are 0x06xx. The caller has checked the rights.
func (n *Node) handlers() []handler {
	return []handler{
		handle(surveyReplicas, n.surveyReplicas),
		handle(cleanReplicas, n.cleanReplicas),
		handle(pauseTxns, n.pauseTxns),
		handle(appliedOfLed, n.appliedOfLed),
		handle(holdMember, n.holdMember),
		handle(renewHold, n.renewHold),
		handle(releaseHold, n.releaseHold),
		handle(pauseWrites, n.pauseWrites),
		handle(cutHeld, n.cutHeld),
		handle(awaitCaptured, n.awaitCaptured),
		handle(readHeld, n.readHeld),
		handle(sumHeld, n.sumHeld),
		handle(tellGathering, n.tellGathering),
		handle(awaitMetadata, n.awaitMetadata),
		handle(handOver, n.handOver),
		handle(metaProgress, n.metaProgress),
		handle(listRefusals, n.listRefusals),
		handle(reportMirror, n.reportMirror),
	}
}

// serveNode is this node's shard.NodeHandler. A call ends when the node closes.
func (n *Node) serveNode(ctx context.Context, op shard.Op, req any) (any, error) {
	handlers := n.handlers()
	i := slices.IndexFunc(handlers, func(h handler) bool { return h.code == op.Code() })
	if i < 0 {
		return nil, fault.New(fault.Unsupported, "node %d takes no request of type %s", n.NodeID(), op)
	}
	ctx, cancel := n.whileOpen(ctx)
	defer cancel()
	return handlers[i].serve(ctx, op, req)
}

// whileOpen returns a context that also ends when the node begins to close.
func (n *Node) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(n.life, func() { cancel(errClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// callNode sends a message, once, to any node, this one included.
func callNode[Req, Reply any](ctx context.Context, n *Node, node shard.NodeID, m *shard.Message[Req, Reply], req *Req) (*Reply, error) {
	var reply any
	var err error
	if node == n.NodeID() {
		reply, err = n.serveNode(ctx, m, req)
	} else if reply, err = n.driver.CallNode(ctx, node, m, req); err != nil {
		err = fmt.Errorf("node %d: %w", node, err)
	}
	if err != nil {
		return nil, err
	}
	return reply.(*Reply), nil
}
