package kafka

import (
	"net"
	"strconv"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

// localTopic finds a topic in this node's own metadata, without waiting. It checks the right
// first, so that a refusal says nothing of what exists.
func (c *conn) localTopic(op acl.Operation, name string) (*meta.Topic, error) {
	b := c.server.broker
	if err := b.Authorize(c.ctx, op, acl.Topic(name)); err != nil {
		return nil, err
	}
	return b.View().Topic(name)
}

// partitionOf is broker.PartitionOf that does not tell a caller without the right how many there are.
func (c *conn) partitionOf(op acl.Operation, t *meta.Topic, index int32) (broker.Partition, error) {
	p, err := broker.PartitionOf(t, index)
	if err != nil {
		if denied := c.server.broker.Authorize(c.ctx, op, acl.Topic(t.Name)); denied != nil {
			return p, denied
		}
	}
	return p, err
}

// leading returns a partition that this node leads, and its leader epoch.
func (c *conn) leading(op acl.Operation, t *meta.Topic, index int32) (*partition.Partition, int32, error) {
	p, err := c.partitionOf(op, t, index)
	if err != nil {
		return nil, 0, err
	}
	machine, status, err := c.server.broker.Leading(c.ctx, op, p)
	return machine, int32(status.Term), err
}

// noEpoch is the leader epoch of a client that knows none.
const noEpoch = -1

// leadingAt is leading for a topic by name and a client that believes in an epoch.
func (c *conn) leadingAt(op acl.Operation, topic string, index, believed int32) (*partition.Partition, int32, error) {
	t, err := c.localTopic(op, topic)
	if err != nil {
		return nil, 0, err
	}
	machine, epoch, err := c.leading(op, t, index)
	if err == nil {
		err = checkEpoch(believed, epoch)
	}
	return machine, epoch, err
}

func checkEpoch(believed, epoch int32) error {
	switch {
	case believed == noEpoch || believed == epoch:
		return nil
	case believed < epoch:
		return fault.New(fault.FencedLeaderEpoch, "leader epoch %d has been followed by %d", believed, epoch)
	}
	return fault.New(fault.UnknownLeaderEpoch, "leader epoch %d is ahead of this node's %d", believed, epoch)
}

// endpoint is where this connection's client reaches a node.
type endpoint struct {
	node shard.NodeID
	host string
	port int32
	rack *string
}

// endpoints lists the nodes worth trying that the connection's listener has an address for.
func (c *conn) endpoints() []endpoint {
	b := c.server.broker
	var all []endpoint
	for _, n := range b.NodesForClients() {
		address := b.KafkaAddress(n, c.listener)
		if address == "" && n.ID == b.NodeID() {
			address = addressOf(c.nc.LocalAddr()).String()
		}
		host, port, ok := splitAddress(address)
		if !ok {
			continue
		}
		e := endpoint{node: n.ID, host: host, port: int32(port)}
		if n.Rack != "" {
			e.rack = &n.Rack
		}
		all = append(all, e)
	}
	return all
}

func splitAddress(address string) (host string, port uint16, ok bool) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, false
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	return host, uint16(number), err == nil
}

func findEndpoint(all []endpoint, node shard.NodeID) (endpoint, bool) {
	for _, e := range all {
		if e.node == node {
			return e, true
		}
	}
	return endpoint{}, false
}

// controller returns the node to name as the controller. Any node can take its requests.
func (c *call) controller(all []endpoint) int32 {
	if e, ok := findEndpoint(all, c.broker.Leader(shard.MetaID).Node); ok {
		return int32(e.node)
	}
	return int32(c.broker.NodeID())
}

// The operations that Kafka reports for each type of resource.
var (
	topicOperations = []acl.Operation{
		acl.Read, acl.Write, acl.Create, acl.Delete, acl.Alter, acl.Describe, acl.DescribeConfigs, acl.AlterConfigs,
	}
	clusterOperations = []acl.Operation{
		acl.Create, acl.Alter, acl.Describe, acl.ClusterAction, acl.DescribeConfigs, acl.AlterConfigs, acl.IdempotentWrite,
	}
)

// allowed returns a bit for each of ops that the caller may do.
func (c *call) allowed(on acl.Resource, ops []acl.Operation) (bits int32) {
	for _, op := range ops {
		if c.broker.Authorize(c.ctx, op, on) == nil {
			bits |= 1 << op
		}
	}
	return bits
}

func (c *call) clusterRights() int32 {
	if c.broker.Authorize(c.ctx, acl.Describe, acl.Cluster) != nil {
		return 0
	}
	return c.allowed(acl.Cluster, clusterOperations)
}

// convertIDs copies node IDs between our type and Kafka's. It keeps nil as nil.
func convertIDs[To, From ~int32](ids []From) []To {
	if ids == nil {
		return nil
	}
	out := make([]To, len(ids))
	for i, id := range ids {
		out[i] = To(id)
	}
	return out
}

// repeats returns the keys that more than one of items has.
func repeats[T any, K comparable](items []T, key func(T) K) map[K]bool {
	repeated := make(map[K]bool, len(items))
	for _, item := range items {
		k := key(item)
		_, repeated[k] = repeated[k]
	}
	return repeated
}

// distinct returns the first of items with each key.
func distinct[T any, K comparable](items []T, key func(T) K) []T {
	seen := make(map[K]bool, len(items))
	var first []T
	for _, item := range items {
		if k := key(item); !seen[k] {
			seen[k] = true
			first = append(first, item)
		}
	}
	return first
}

func itself[T any](v T) T { return v }

func namedTwice(what string) error {
	return fault.New(fault.InvalidRequest, "the request names %.300s more than once", what)
}

// nodeOrNone returns a node's ID as Kafka writes it, where none is -1.
func nodeOrNone(id shard.NodeID) int32 {
	if id == 0 {
		return -1
	}
	return int32(id)
}
