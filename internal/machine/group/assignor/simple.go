package assignor

import (
	"encoding/binary"
	"slices"
)

// Shared is Kafka's name for Simple.
const Shared = "simple"

// Simple divides partitions among the members of a share group. Topics with the same subscribers form a pool.
// Each partition of a pool goes to as few members as gives every member one, and members keep what they can.
func Simple(topics []Topic, last Assignment) Assignment {
	type pool struct {
		members    []int
		partitions []Partition
	}
	var pools []*pool
	bySubscribers := map[string]*pool{}
	for _, t := range topics {
		var key []byte
		for _, member := range t.Subscribers {
			key = binary.AppendUvarint(key, uint64(member))
		}
		p := bySubscribers[string(key)]
		if p == nil {
			p = &pool{members: t.Subscribers}
			bySubscribers[string(key)], pools = p, append(pools, p)
		}
		for index := range t.Partitions {
			p.partitions = append(p.partitions, Partition{Topic: t.ID, Index: index})
		}
	}
	next := make(Assignment, len(last))
	for _, p := range pools {
		for rank, share := range shareOut(p.partitions, p.members, last) {
			next[p.members[rank]] = append(next[p.members[rank]], share...)
		}
	}
	for _, partitions := range next {
		slices.SortFunc(partitions, Compare)
	}
	return next
}

// shareOut returns each member's share of some partitions, which are in order.
func shareOut(partitions []Partition, members []int, last Assignment) Assignment {
	sharing := (len(members) + len(partitions) - 1) / len(partitions)
	least, extra := sharing*len(partitions)/len(members), sharing*len(partitions)%len(members)
	shares, taken := make(Assignment, len(members)), make([]int, len(partitions))

	// had lists what each member had of these partitions, by their places.
	had := make([][]int, len(members))
	for rank, member := range members {
		from, _ := slices.BinarySearchFunc(last[member], partitions[0], Compare)
		for _, p := range last[member][from:] {
			if Compare(p, partitions[len(partitions)-1]) > 0 {
				break
			}
			if i, ok := slices.BinarySearchFunc(partitions, p, Compare); ok {
				had[rank] = append(had[rank], i)
			}
		}
	}
	give := func(rank, i int) {
		shares[rank] = append(shares[rank], partitions[i])
		taken[i]++
	}
	keep := func(rank, most int) {
		for ; len(had[rank]) > 0 && len(shares[rank]) < most; had[rank] = had[rank][1:] {
			if i := had[rank][0]; taken[i] < sharing {
				give(rank, i)
			}
		}
	}
	free := 0 // No partition before it has room.
	fill := func(rank, most int) {
		for i := free; i < len(partitions) && len(shares[rank]) < most; i++ {
			if taken[i] < sharing && (sharing == 1 || !slices.Contains(shares[rank], partitions[i])) {
				give(rank, i)
			}
			if i == free && taken[i] == sharing {
				free++
			}
		}
	}
	// topUp gives one more to members that have the least, while there are extra places.
	topUp := func(from func(rank, most int)) {
		for rank := range members {
			if extra > 0 && len(shares[rank]) == least {
				from(rank, least+1)
				extra -= len(shares[rank]) - least
			}
		}
	}
	for rank := range members {
		keep(rank, least)
	}
	topUp(keep)
	for rank := range members {
		fill(rank, least)
	}
	topUp(fill)
	return shares
}
