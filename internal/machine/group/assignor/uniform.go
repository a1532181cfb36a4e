package assignor

import (
	"cmp"
	"container/heap"
	"encoding/binary"
	"slices"
)

// levelingRoundsMax bounds the passes over members whose subscriptions differ. Equal ones need one.
const levelingRoundsMax = 16

// pool is the partitions of the topics that have the same subscribers.
type pool struct {
	subscribers []int
	held        map[int][]Partition // by member
	free        []Partition
}

// Uniform gives members numbers of partitions that are as even as their subscriptions allow.
// Where all subscribe alike, the numbers differ by at most one, and the fewest partitions move.
func Uniform(topics []Topic, last Assignment) Assignment {
	pools, loads := poolsOf(topics, last), make([]int, len(last))
	for _, p := range pools {
		for member, held := range p.held {
			loads[member] += len(held)
		}
	}
	// Partitions with the least choice of member go first.
	slices.SortStableFunc(pools, func(a, b *pool) int { return cmp.Compare(len(a.subscribers), len(b.subscribers)) })
	for round, moved := 0, true; moved && round < levelingRoundsMax; round++ {
		moved = false
		for _, p := range pools {
			moved = p.level(loads) || moved
		}
	}
	next := make(Assignment, len(last))
	for _, p := range pools {
		for member, held := range p.held {
			next[member] = append(next[member], held...)
		}
	}
	for _, partitions := range next {
		slices.SortFunc(partitions, Compare)
	}
	return next
}

// poolsOf leaves each partition with its last member, if that one still subscribes to it.
func poolsOf(topics []Topic, last Assignment) (pools []*pool) {
	owners := map[Partition]int{}
	for member, partitions := range last {
		for _, p := range partitions {
			owners[p] = member
		}
	}
	bySubscribers := map[string]*pool{}
	var key []byte
	for _, t := range topics {
		key = key[:0]
		for _, member := range t.Subscribers {
			key = binary.AppendUvarint(key, uint64(member))
		}
		p := bySubscribers[string(key)]
		if p == nil {
			p = &pool{subscribers: t.Subscribers, held: map[int][]Partition{}}
			bySubscribers[string(key)], pools = p, append(pools, p)
		}
		for index := range t.Partitions {
			partition := Partition{Topic: t.ID, Index: index}
			owner, owned := owners[partition]
			if _, subscribes := slices.BinarySearch(t.Subscribers, owner); owned && subscribes {
				p.held[owner] = append(p.held[owner], partition)
			} else {
				p.free = append(p.free, partition)
			}
		}
	}
	return pools
}

// level hands out the free partitions, and then moves partitions from the most loaded subscribers
// to the least. It reports whether it changed anything. Within one call no member both gives
// and takes, so neither queue needs to hear of the other's changes.
func (p *pool) level(loads []int) (changed bool) {
	var takers, givers queue
	for _, member := range p.subscribers {
		takers = append(takers, ranked{loads[member], member})
		if len(p.held[member]) > 0 {
			givers = append(givers, ranked{-loads[member], member})
		}
	}
	heap.Init(&takers)
	heap.Init(&givers)
	give := func(partition Partition) {
		member := takers[0].member
		p.held[member] = append(p.held[member], partition)
		loads[member]++
		takers.raiseFirst()
		changed = true
	}
	for _, partition := range p.free {
		give(partition)
	}
	p.free = nil
	for len(givers) > 0 && -givers[0].rank > takers[0].rank+1 {
		member := givers[0].member
		held := p.held[member]
		give(held[len(held)-1])
		p.held[member] = held[:len(held)-1]
		loads[member]--
		if len(held) == 1 {
			heap.Pop(&givers)
		} else {
			givers.raiseFirst()
		}
	}
	return changed
}

type ranked struct{ rank, member int }

// queue is a heap with the lowest rank first.
type queue []ranked

func (q *queue) raiseFirst() {
	(*q)[0].rank++
	heap.Fix(q, 0)
}

func (q *queue) Len() int      { return len(*q) }
func (q *queue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *queue) Push(x any)    { *q = append(*q, x.(ranked)) }

func (q *queue) Less(i, j int) bool {
	a, b := (*q)[i], (*q)[j]
	return a.rank < b.rank || a.rank == b.rank && a.member < b.member
}

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
