package meta

import (
	"cmp"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
)

// metaVotersMax bounds the nodes that vote on the metadata. The others only follow it.
const metaVotersMax = 5

// Plan returns the moves that bring the cluster nearer to its best placement, so that at most
// copiesMax shards are being moved at once. It first restores each shard's number of replicas
// and empties draining nodes. Only while every node is alive does it even out the rest,
// since a node that is down for a restart should find its replicas when it returns.
func (v *View) Plan(alive func(shard.NodeID) bool, copiesMax int) []Move {
	p := v.newPlanner()
	takers := len(p.nodes)
	everyNodeUp := !slices.ContainsFunc(p.nodes, func(n *Node) bool { return !alive(n.ID) })
	p.nodes = slices.DeleteFunc(p.nodes, func(n *Node) bool { return !alive(n.ID) })
	if len(p.nodes) == 0 {
		return nil
	}
	// The coordinators are evened out among themselves, so that the topics never make one move.
	own := &planner{view: v, nodes: p.nodes, load: load{}.clone()}
	for _, id := range slices.Concat(v.Groups, v.Txns) {
		own.count(v.Shards.Get(id).Goal(), 1)
	}
	settled := slices.DeleteFunc(v.SortedShards(), func(at *Placement) bool { return at.Target != nil })
	room := copiesMax - v.moving.Len()
	var moves []Move
	repaired := func(p *planner, at *Placement) []shard.NodeID { return p.repaired(at, takers) }
	for _, better := range []func(*planner, *Placement) []shard.NodeID{repaired, (*planner).spread, (*planner).evenLeaders} {
		for _, at := range settled {
			if room <= 0 {
				break
			}
			judge := p
			if at.Spec.Kind == shard.KindGroup || at.Spec.Kind == shard.KindTxn {
				judge = own
			}
			target := better(judge, at)
			if target == nil {
				continue
			}
			if p.recount(at, target); judge == own {
				own.recount(at, target)
			}
			moves = append(moves, Move{Shard: at.Spec.ID, From: at.Replicas, To: target})
			if !sameNodes(target, at.Replicas) {
				room--
			}
		}
		if len(moves) > 0 || !everyNodeUp || room < copiesMax {
			break
		}
	}
	return moves
}

func sameNodes(a, b []shard.NodeID) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// repaired returns replicas without draining nodes and with as many as the shard should have, or nil if it has those.
// takers counts the nodes that take replicas, up or down: a shard waits for one that is down rather than lose a replica.
func (p *planner) repaired(at *Placement, takers int) []shard.NodeID {
	keep := slices.DeleteFunc(slices.Clone(at.Replicas), func(id shard.NodeID) bool {
		node := p.view.Nodes[id]
		return node == nil || !node.takesReplicas()
	})
	factor := at.Factor
	if at.Spec.ID == shard.MetaID {
		factor = metaVotersMax
	}
	target := p.extend(factor, keep)
	if factor == AutoReplicas {
		factor = defaultReplicas
	}
	if sameNodes(target, at.Replicas) || len(target) < min(len(at.Replicas), factor, takers) {
		return nil
	}
	return target
}

// spread returns replicas with one of them moved to another rack or to a much emptier node, or nil.
func (p *planner) spread(at *Placement) []shard.NodeID {
	if at.Pinned || at.Spec.ID == shard.MetaID {
		return nil
	}
	var best []shard.NodeID
	bestRacks, bestLoad := 0, 1
	for i, from := range at.Replicas {
		rest := slices.Delete(slices.Clone(at.Replicas), i, i+1)
		for _, to := range p.nodes {
			if slices.Contains(at.Replicas, to.ID) {
				continue
			}
			racks := p.inRack(rest, p.view.Nodes[from].Rack) - p.inRack(rest, to.Rack)
			load := p.replicas[from] - p.replicas[to.ID]
			if cmp.Or(racks-bestRacks, load-bestLoad) > 0 {
				best, bestRacks, bestLoad = slices.Clone(at.Replicas), racks, load
				best[i] = to.ID
			}
		}
	}
	return best
}

// evenLeaders returns the replicas with one that leads much less put first, or nil.
func (p *planner) evenLeaders(at *Placement) []shard.NodeID {
	if at.Pinned || at.Spec.ID == shard.MetaID {
		return nil
	}
	target := p.leastLeadingFirst(slices.Clone(at.Replicas))
	if p.leaders[at.Replicas[0]]-p.leaders[target[0]] < 2 {
		return nil
	}
	return target
}

func (p *planner) recount(at *Placement, target []shard.NodeID) {
	if at.Spec.ID != shard.MetaID {
		p.count(at.Replicas, -1)
		p.count(target, 1)
	}
}
