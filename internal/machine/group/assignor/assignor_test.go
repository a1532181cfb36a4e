package assignor

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// randomTopics gives each topic every member if alike is set, and otherwise some.
func randomTopics(rng *rand.Rand, members int, alike bool) (topics []Topic) {
	for id := range 1 + rng.IntN(5) {
		t := Topic{ID: TopicID{byte(id)}, Partitions: 1 + rng.Int32N(30)}
		for member := range members {
			if alike || rng.IntN(2) == 0 {
				t.Subscribers = append(t.Subscribers, member)
			}
		}
		if len(t.Subscribers) > 0 {
			topics = append(topics, t)
		}
	}
	return topics
}

// ownersOf checks that each partition has one owner, which subscribes to it.
func ownersOf(t *testing.T, topics []Topic, a Assignment) map[Partition]int {
	t.Helper()
	owners, given := map[Partition]int{}, 0
	for member, partitions := range a {
		if !slices.IsSortedFunc(partitions, Compare) {
			t.Fatalf("member %d has %v, out of order", member, partitions)
		}
		for _, p := range partitions {
			owners[p], given = member, given+1
		}
	}
	for _, topic := range topics {
		for index := range topic.Partitions {
			if owner, ok := owners[Partition{Topic: topic.ID, Index: index}]; !ok || !slices.Contains(topic.Subscribers, owner) {
				t.Fatalf("partition %d of %v is not with a subscriber in %v", index, topic, a)
			}
			given--
		}
	}
	if given != 0 {
		t.Fatalf("%v has %d partitions too many", a, given)
	}
	return owners
}

func TestUniformLeavesNoMoveThatWouldHelp(t *testing.T) {
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 1))
		a := make(Assignment, 1+rng.IntN(12))
		for range 4 {
			topics := randomTopics(rng, len(a), seed%2 == 0)
			a = Uniform(topics, a)
			for p, owner := range ownersOf(t, topics, a) {
				topic := topics[slices.IndexFunc(topics, func(t Topic) bool { return t.ID == p.Topic })]
				for _, other := range topic.Subscribers {
					if len(a[owner]) > len(a[other])+1 {
						t.Fatalf("seed %d: member %d has %d partitions, and could give one to member %d with %d", seed, owner, len(a[owner]), other, len(a[other]))
					}
				}
			}
			if again := Uniform(topics, a); !slices.EqualFunc(a, again, slices.Equal) {
				t.Fatalf("seed %d: with nothing changed, %v became %v", seed, a, again)
			}
		}
	}
}

func TestUniformMovesOnlyToANewcomerAndFromALeaver(t *testing.T) {
	topics := []Topic{{ID: TopicID{1}, Partitions: 101}, {ID: TopicID{2}, Partitions: 37}}
	assign := func(last Assignment) (Assignment, map[Partition]int) {
		topics[0].Subscribers = nil
		for member := range last {
			topics[0].Subscribers = append(topics[0].Subscribers, member)
		}
		topics[1].Subscribers = topics[0].Subscribers
		next := Uniform(topics, last)
		return next, ownersOf(t, topics, next)
	}
	a, before := assign(make(Assignment, 1))
	for step := range 2 * 150 {
		changed, last := len(a), append(a, nil)
		if step >= 150 {
			changed, last = len(a)-1, a[:len(a)-1]
		}
		next, after := assign(last)
		for p, owner := range after {
			if owner != before[p] && owner != changed && before[p] != changed {
				t.Fatalf("when member %d came or went, %v moved from %d to %d", changed, p, before[p], owner)
			}
		}
		a, before = next, after
	}
}

func TestRangeCutsLikeTopicsAlike(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 2))
		last := make(Assignment, 1+rng.IntN(12))
		topics := randomTopics(rng, len(last), false)
		ownersOf(t, topics, Range(topics, last))
	}
	topics := []Topic{{ID: TopicID{1}, Partitions: 5, Subscribers: []int{0, 1, 2}}, {ID: TopicID{2}, Partitions: 5, Subscribers: []int{0, 1, 2}}}
	for p, owner := range ownersOf(t, topics, Range(topics, make(Assignment, 3))) {
		if want := []int{0, 0, 1, 1, 2}[p.Index]; owner != want {
			t.Errorf("%v is with member %d, want %d", p, owner, want)
		}
	}
}
