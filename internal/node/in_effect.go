package node

import (
	"strconv"

	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/shard"
)

// liveSettings returns the node's settings, with those that a request has changed.
func (n *Node) liveSettings() *settings.Broker { return n.cfg.Settings.With(n.View().LiveDefaults) }

// ConnectionLimits are the most connections that one port takes, in all and from one address.
type ConnectionLimits struct{ Port, Address int }

// ConnectionLimits returns the limits that the node was started with. They stay in force for HTTP,
// so that a limit which a request has set too low can still be raised.
func (n *Node) ConnectionLimits() ConnectionLimits { return n.connectionLimits(n.cfg.Settings) }

// KafkaConnectionLimits returns the limits of the Kafka port, and whether a request has changed them.
func (n *Node) KafkaConnectionLimits() (limits ConnectionLimits, changed bool) {
	limits = n.connectionLimits(n.liveSettings())
	return limits, limits != n.ConnectionLimits()
}

func (n *Node) connectionLimits(s *settings.Broker) ConnectionLimits {
	clients := n.Descriptors().Clients
	limits := ConnectionLimits{Port: min(s.MaxConnections, clients-clients/10), Address: s.MaxConnectionsPerIP}
	if limits.Address <= 0 {
		limits.Address = limits.Port - limits.Port/10
	}
	return limits
}

// InEffect returns the value that is in effect for each node setting that the node works out or fits to its machine.
func (n *Node) InEffect(v *meta.View) settings.Values {
	s, values := n.cfg.Settings, settings.Values{}
	connections, _ := n.KafkaConnectionLimits()
	replicas := func(ids []shard.ID) int {
		if len(ids) == 0 {
			return 0
		}
		return len(v.Shards.Get(ids[0]).Goal())
	}
	factor := s.DefaultReplicationFactor
	if factor == meta.AutoReplicas {
		factor = replicas(v.Groups) // Coordinators have the automatic number.
	}
	for name, value := range map[string]int64{
		"default.replication.factor":               int64(factor),
		"disk.reserve.bytes":                       n.DiskStats().ReserveBytes,
		"ids.memory.bytes":                         s.IDMemoryBytes,
		"journal.max.bytes":                        s.JournalBytesMax,
		"max.connections":                          int64(connections.Port),
		"max.connections.per.ip":                   int64(connections.Address),
		"offsets.topic.num.partitions":             int64(len(v.Groups)),
		"offsets.topic.replication.factor":         int64(replicas(v.Groups)),
		"segment.buffer.bytes":                     s.SegmentBufferBytes,
		"segment.open.files.max":                   int64(n.Descriptors().Segments),
		"transaction.state.log.min.isr":            int64(replicas(v.Txns)/2 + 1),
		"transaction.state.log.num.partitions":     int64(len(v.Txns)),
		"transaction.state.log.replication.factor": int64(replicas(v.Txns)),
	} {
		values[name] = strconv.FormatInt(value, 10)
	}
	return values
}

// Facts returns what Kafka has as settings, and a node here gets from its flags.
func (n *Node) Facts() []meta.Setting {
	fact := func(name string, t settings.Type, value, doc string) meta.Setting {
		return meta.Setting{Info: settings.Info{Name: name, Type: t, Doc: doc}, Value: value, Source: meta.SourceNode}
	}
	id := strconv.Itoa(int(n.NodeID()))
	return []meta.Setting{
		fact("broker.id", settings.TypeInt, id, "Set by `--node-id`."),
		fact("node.id", settings.TypeInt, id, "Set by `--node-id`."),
		fact("log.dirs", settings.TypeList, n.Dir(), "The data directory."),
	}
}
