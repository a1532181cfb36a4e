package assignor

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSimpleGivesEveryMemberWorkAndEveryPartitionAMember(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var last Assignment
	for range 2000 {
		members := 1 + rng.IntN(12)
		last = append(last, make(Assignment, members)...)[:members]
		topics, sizes, alike := make([]Topic, 1+rng.IntN(3)), 0, rng.IntN(2) == 0
		for i := range topics {
			topics[i] = Topic{ID: TopicID{byte(i)}, Partitions: 1 + rng.Int32N(6)}
			sizes += int(topics[i].Partitions)
			for m := range members {
				if alike || m == i%members || rng.IntN(2) == 0 {
					topics[i].Subscribers = append(topics[i].Subscribers, m)
				}
			}
		}
		next := Simple(topics, last)
		holders, least, most := map[Partition]int{}, sizes, 0
		for m, partitions := range next {
			subscribes := slices.ContainsFunc(topics, func(t Topic) bool { return slices.Contains(t.Subscribers, m) })
			if subscribes != (len(partitions) > 0) || !slices.IsSortedFunc(partitions, Compare) || len(slices.Compact(slices.Clone(partitions))) != len(partitions) {
				t.Fatalf("member %d of %v has %v", m, topics, partitions)
			}
			for _, p := range partitions {
				if holders[p]++; !slices.Contains(topics[p.Topic[0]].Subscribers, m) {
					t.Fatalf("member %d of %v has %v", m, topics, p)
				}
			}
			least, most = min(least, len(partitions)), max(most, len(partitions))
		}
		if len(holders) != sizes || alike && most > least+1 {
			t.Fatalf("%v were divided as %v", topics, next)
		}
		if again := Simple(topics, next); alike && members <= sizes && !slices.EqualFunc(again, next, slices.Equal) {
			t.Fatalf("with no change, %v became %v", next, again)
		}
		last = next
	}
}
