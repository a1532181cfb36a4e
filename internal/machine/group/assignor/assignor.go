package assignor

import (
	"bytes"
	"cmp"
)

// TopicID is a topic's ID, which a later topic of the same name does not share.
type TopicID [16]byte

// Partition is one partition of a topic.
type Partition struct {
	_     struct{} `cbor:",toarray"`
	Topic TopicID
	Index int32
}

// Compare orders partitions by topic ID and index.
func Compare(a, b Partition) int {
	return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Index, b.Index))
}

// Topic is a topic to divide. Members are known by their indexes in an Assignment.
type Topic struct {
	ID          TopicID
	Partitions  int32
	Subscribers []int // ascending, and at least one
}

// Assignment holds each member's partitions, in the order of Compare.
type Assignment [][]Partition

// Func works out the next assignment from the last. Topics are in order of ID. It changes neither argument.
type Func func(topics []Topic, last Assignment) Assignment

// Default names the assignor of a group whose members ask for none.
const Default = "uniform"

// Named returns the assignor that Kafka knows by a name, or nil.
func Named(name string) Func {
	switch name {
	case "uniform":
		return Uniform
	case "range":
		return Range
	}
	return nil
}

// Range cuts each topic into a run for each subscriber, in order. Topics with the same subscribers
// and number of partitions are cut alike, so that a member can join them by key.
func Range(topics []Topic, last Assignment) Assignment {
	next := make(Assignment, len(last))
	for _, t := range topics {
		each, extra := int(t.Partitions)/len(t.Subscribers), int(t.Partitions)%len(t.Subscribers)
		index := int32(0)
		for rank, member := range t.Subscribers {
			count := each
			if rank < extra {
				count++
			}
			for range count {
				next[member] = append(next[member], Partition{Topic: t.ID, Index: index})
				index++
			}
		}
	}
	return next
}
