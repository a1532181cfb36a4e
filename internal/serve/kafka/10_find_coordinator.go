package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// FindCoordinator v0-6, for groups and transactional IDs. From v4 it takes several keys.

const (
	coordinatorOfGroup = 0
	coordinatorOfTxn   = 1
)

func findCoordinator(c *call, req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) {
	endpoints := c.conn.endpoints()
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		e, err := coordinatorOf(c, req.CoordinatorType, key, endpoints)
		if err != nil {
			e.port = -1
		}
		return kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: nodeOrNone(e.node), Host: e.host, Port: e.port, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
		}
	}
	if req.Version < 4 {
		one := find(req.CoordinatorKey)
		resp.NodeID, resp.Host, resp.Port, resp.ErrorCode, resp.ErrorMessage = one.NodeID, one.Host, one.Port, one.ErrorCode, one.ErrorMessage
		return
	}
	for _, key := range distinct(req.CoordinatorKeys, itself) {
		resp.Coordinators = append(resp.Coordinators, find(key))
	}
}

func coordinatorOf(c *call, kind int8, key string, endpoints []endpoint) (endpoint, error) {
	view := c.broker.View()
	resource, shardOf := acl.Group(key), view.GroupShard
	if kind == coordinatorOfTxn {
		resource, shardOf = acl.Txn(key), view.TxnShard
	} else if kind != coordinatorOfGroup {
		return endpoint{}, fault.New(fault.InvalidRequest, "there are no coordinators of type %d, only of groups and transactions", kind)
	}
	if err := c.broker.Authorize(c.ctx, acl.Describe, resource); err != nil {
		return endpoint{}, err
	}
	if view.Ready() {
		if e, ok := findEndpoint(endpoints, c.broker.Leader(shardOf(key)).Node); ok {
			return e, nil
		}
	}
	return endpoint{}, fault.New(fault.CoordinatorNotAvailable, "the coordinator is being elected; try again")
}
