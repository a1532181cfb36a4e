package meta

import (
	"github.com/oncelog/oncelog/internal/shard"
)

// Alone turns a cluster's checkpointed metadata into that of a single node which holds
// every shard, and returns those shards too. Each keeps the number of replicas that it
// should have, for when the node grows into a cluster again.
func Alone(state []byte, node shard.NodeID) (alone []byte, shards []shard.Spec, err error) {
	m := &machine{out: NewPublished()}
	if err := m.Restore(state); err != nil {
		return nil, nil, err
	}
	v := m.out.View().clone()
	v.Nodes = map[shard.NodeID]*Node{node: {ID: node}}
	for _, p := range v.SortedShards() {
		v.setShard(&Placement{Spec: p.Spec, Replicas: []shard.NodeID{node}, Factor: p.Factor})
		shards = append(shards, p.Spec)
	}
	body, err := shard.Marshal(v)
	return append([]byte{stateVersion}, body...), shards, err
}
