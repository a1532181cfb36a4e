// Package group is the coordinator shard for consumer groups, cursors and queues.
//
// A group has a position in each partition that it reads: the first offset that it has
// not acknowledged. A cursor is such a position plus the ranges acknowledged one by one
// beyond it. Positions are keyed by the partition's shard ID, which is never reused, so
// a recreated topic inherits none.
//
// # What is replicated
//
// Positions, moves pending in transactions, and each group's membership as of its last
// completed rebalance go through Apply. The rebalance in progress, session deadlines and
// waiting requests live only on the leader, in a classicGroup: a pure state machine that takes
// events and returns effects. A new leader builds each one from the stored membership.
//
// A group that uses the consumer protocol is a consumerGroup on its leader, and a roster in the
// replicated state. There the coordinator assigns, so every change of a member is stored, and a new
// leader goes on from the same step. Neither type knows of positions. A live group changes between
// the two kinds as consumer_classic.go describes.
//
// A queue is a share group. This shard has its name, its topics and its Kafka members, who are a consumerGroup
// in which nobody owns a partition. It has no positions here: the partitions know what has been settled.
//
// # Invariants
//
//   - No name is both a queue's and a group's. A queue is never evicted, and never expires.
//   - In the consumer protocol a partition has at most one owner. No answer of a consumerGroup
//     is sent before the state that it tells of is durable.
//   - A member learns its assignment only after the generation is durable, and Apply
//     refuses a commit checked against an earlier generation.
//   - A position that protects data is created or moved back only after a hold is written
//     to its partition. From before that hold until the move is applied, Positions reports
//     the intended offset, so no trim can miss it.
//   - A move pending in a transaction releases nothing.
//   - A cursor has one reader, the one that opened it last. Kafka members outrank it.
//   - An acknowledgement that names an epoch is refused once a seek or deletion has ended it.
//   - A full shard evicts its longest idle group, but none that has members, is in a
//     transaction or protects data.
//   - A group without members, and a cursor, own no timer and no goroutine.
//
// # Locks
//
// Machine.mu guards everything. It is never held across a proposal or a call to another shard.
package group
