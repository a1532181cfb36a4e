package meta

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

var (
	// Bootstrap gives a new cluster its nodes, key and coordinators. Only the first has an effect.
	Bootstrap = define(0x0101, "Bootstrap", bootstrap)
	// ReserveProducerIDs takes ProducerIDBlock IDs that were never given out. Done.Value is the first.
	ReserveProducerIDs = define(0x0102, "ReserveProducerIDs", reserveProducerIDs)
)

// ProducerIDBlock is how many producer IDs a node takes at a time.
const ProducerIDBlock = 10_000

// coordinators is how many shards hold groups, and how many hold transactions.
// It spreads evenly over two, three or six nodes.
const coordinators = 6

// BootstrapRequest describes a new cluster.
type BootstrapRequest struct {
	Nodes    []Node          `cbor:"1,keyasint"`
	Key      idstore.Key     `cbor:"2,keyasint"`
	Defaults settings.Values `cbor:"3,keyasint,omitempty"`
}

func bootstrap(e *edit, req *BootstrapRequest) error {
	if e.Ready() {
		return nil
	}
	if len(req.Nodes) == 0 || slices.ContainsFunc(req.Nodes, func(n Node) bool { return !n.takesReplicas() }) {
		return fault.New(fault.InvalidRequest, "a cluster's first nodes must all vote")
	}
	var all []shard.NodeID
	for _, node := range req.Nodes {
		e.Nodes[node.ID] = &node
		all = append(all, node.ID)
	}
	e.place(Spec, 0, all)
	e.NextShard = shard.MetaID + 1
	e.Keys, e.KeysVersion = idstore.Keys{req.Key}, e.index
	e.NodeDefaults = req.Defaults
	if e.rules >= shard.Rules2 {
		e.Upgraded = e.rules
	}

	p := e.newPlanner()
	for i := range int32(coordinators) {
		e.Groups = append(e.Groups, e.addShard(shard.Spec{Kind: shard.KindGroup, Index: i}, AutoReplicas, p.pick(AutoReplicas)))
	}
	for i := range int32(coordinators) {
		e.Txns = append(e.Txns, e.addShard(shard.Spec{Kind: shard.KindTxn, Index: i}, AutoReplicas, p.pick(AutoReplicas)))
	}
	return nil
}

func reserveProducerIDs(e *edit, _ *shard.None) error {
	e.value = e.NextProducerID
	e.NextProducerID += ProducerIDBlock
	return nil
}
