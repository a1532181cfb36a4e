package cluster

import (
	"cmp"
	"maps"
	"slices"

	"github.com/oncelog/oncelog/internal/base/codec"
	"github.com/oncelog/oncelog/internal/shard"
)

// survivors holds the inventories that a recovery goes by.
type survivors map[shard.NodeID]*Inventory

// candidate is one survivor's copy of a shard.
type candidate struct {
	Copy
	node shard.NodeID
}

// candidates returns each shard's copies, the best first: the undamaged before the damaged,
// and then the newest by Raft's rule for elections.
func (s survivors) candidates() map[shard.ID][]candidate {
	all := map[shard.ID][]candidate{}
	for node, inv := range s {
		for _, c := range inv.Copies {
			all[c.Spec.ID] = append(all[c.Spec.ID], candidate{c, node})
		}
	}
	for _, copies := range all {
		slices.SortFunc(copies, func(a, b candidate) int {
			return cmp.Or(
				cmp.Compare(bit(a.Stopped), bit(b.Stopped)), cmp.Compare(bit(a.Damage != ""), bit(b.Damage != "")),
				cmp.Compare(b.LastTerm, a.LastTerm), cmp.Compare(b.Last, a.Last), cmp.Compare(a.node, b.node))
		})
	}
	return all
}

// members returns the nodes that must take part: those in the best copy of the metadata
// and those that an operator named, less the lost.
func (s survivors) members(lost []shard.NodeID) []shard.NodeID {
	var nodes []shard.NodeID
	copies := s.candidates()[shard.MetaID]
	for node, inv := range s {
		if nodes = append(nodes, inv.Survivors...); len(copies) == 0 || copies[0].node == node {
			nodes = slices.AppendSeq(nodes, maps.Keys(inv.Nodes))
		}
	}
	return slices.DeleteFunc(sortedSet(nodes), func(id shard.NodeID) bool { return slices.Contains(lost, id) })
}

// keepsMajority reports whether a shard can elect a leader as it is. In doubt it says no:
// a majority's writes are all in the newest copy, so going on from that one loses none.
func keepsMajority(copies []candidate) bool {
	best, sound := copies[0], 0
	for _, c := range copies {
		if c.Changing || c.Generation > best.Generation {
			return false
		}
		sound += int(codec.Bit(c.Damage == "" && c.Generation == best.Generation && slices.Contains(best.Voters, c.node)))
	}
	return sound > len(best.Voters)/2
}

// choice is the copy that a shard goes on from, and the highest numbers that any copy reached.
type choice struct {
	source      shard.NodeID
	term, index uint64
	generation  uint32
}

// choose returns a choice for each shard that needs one, and all the shards that have a usable
// copy. The metadata always gets a choice, since its source records the recovery there.
func (s survivors) choose() (choices map[shard.ID]choice, held map[shard.ID]bool) {
	choices, held = map[shard.ID]choice{}, map[shard.ID]bool{}
	for id, copies := range s.candidates() {
		if copies[0].Stopped {
			continue
		}
		if held[id] = true; id != shard.MetaID && keepsMajority(copies) {
			continue
		}
		chosen := choice{source: copies[0].node}
		for _, c := range copies {
			chosen.term, chosen.index, chosen.generation = max(chosen.term, c.Term), max(chosen.index, c.Last), max(chosen.generation, c.Generation)
		}
		choices[id] = chosen
	}
	return choices, held
}
