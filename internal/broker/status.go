package broker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oncelog/oncelog/internal/base/fanout"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/machine/meta"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/disk"
)

// statusWait is how long Status waits for a shard before it reports that as a problem.
const statusWait = 5 * time.Second

// Status is an operator's overview.
type Status struct {
	Disk    disk.Stats // of this node
	Nodes   []NodeSummary
	Topics  []TopicSummary
	Lags    []LagSummary
	Queues  []QueueInfo
	Mirrors []*MirrorStatus
	// OpenTxns are the transactions under way, the oldest first.
	OpenTxns []TxnInfo
	// Refusals are those of the live nodes, since each started.
	Refusals []Refusal
	// Blockers say what keeps cleaning from freeing space, and Problems what needs attention.
	Blockers, Problems []string
}

// NodeSummary counts the partitions that a node holds and leads.
type NodeSummary struct {
	ID                shard.NodeID
	Alive             bool
	Replicas, Leaders int32
}

// TopicSummary adds up the leaders' replicas of a topic's partitions.
type TopicSummary struct {
	Name                                     string
	Partitions, UnderReplicated, Unavailable int32
	Offsets, Bytes, IDs, IDBytes             int64
	WithoutID                                int64 // records that came with no ID while the topic had a window
}

// LagSummary adds up a cursor's lag in one topic.
type LagSummary struct {
	Cursor, Topic   string
	Records, Missed int64
}

// Status gathers the overview for a caller who may describe the cluster, leaving out the
// topics, groups and transactions that they may not. It needs no quorum: it starts from
// what this node knows, and what does not answer becomes a problem.
func (b *clusterOps) Status(ctx context.Context) (*Status, error) {
	if err := b.Authorize(ctx, acl.Describe, acl.Cluster); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, statusWait)
	defer cancel()
	s := Status{Disk: b.node.DiskStats(), Problems: b.node.Problems()}
	var lags, queues, mirrors, txns, refused Status
	var parts sync.WaitGroup
	parts.Go(func() { b.summarizeLags(ctx, &lags) })
	parts.Go(func() { b.summarizeQueues(ctx, &queues) })
	parts.Go(func() { b.summarizeMirrors(ctx, &mirrors) })
	parts.Go(func() { b.summarizeTxns(ctx, &txns) })
	parts.Go(func() { b.summarizeRefusals(ctx, &refused) })
	b.summarizePartitions(ctx, &s)
	parts.Wait()
	s.Refusals, s.Queues, s.Mirrors = refused.Refusals, queues.Queues, mirrors.Mirrors
	s.Lags, s.OpenTxns, s.Problems = lags.Lags, txns.OpenTxns, slices.Concat(s.Problems, lags.Problems, queues.Problems, mirrors.Problems, txns.Problems, refused.Problems)
	return &s, nil
}

func (s *Status) problemf(format string, args ...any) {
	s.Problems = append(s.Problems, fmt.Sprintf(format, args...))
}

// described is a partition's answer, or why it gave none.
type described struct {
	*partition.Description
	p   Partition
	err error
}

func (b *clusterOps) summarizePartitions(ctx context.Context, s *Status) {
	v := b.View()
	topics := slices.DeleteFunc(v.SortedTopics(), func(t *meta.Topic) bool { return b.Authorize(ctx, acl.Describe, acl.Topic(t.Name)) != nil })
	var all []Partition
	for _, t := range topics {
		all = append(all, PartitionsOf(t)...)
	}
	answers := make([]described, len(all))
	_ = fanout.Each(ctx, all, func(ctx context.Context, i int, p Partition) error {
		waits := v.Topics.Get(p.Topic).Settings.RetentionCursors != settings.CursorsIgnore
		g := b.describeOne(ctx, p, partition.DescribeRequest{Cursors: waits})
		answers[i] = described{Description: &g.Description, p: p, err: g.Err}
		return nil
	})

	b.summarizeDamage(ctx, s, answers)
	replicas, leaders := map[shard.NodeID]int32{}, map[shard.NodeID]int32{}
	for _, t := range topics {
		sum := s.summarizeTopic(t, answers[:len(t.Partitions)])
		answers = answers[len(t.Partitions):]
		for _, id := range t.Partitions {
			lead, nodes := b.driver.Leader(id), v.Shards.Get(id).Replicas
			leaders[lead.Node]++
			for _, node := range nodes {
				replicas[node]++
			}
			if slices.ContainsFunc(nodes, func(node shard.NodeID) bool { return !slices.Contains(lead.InSync, node) }) {
				sum.UnderReplicated++
			}
		}
		if sum.UnderReplicated > 0 {
			s.problemf("topic %s: %d of %d partitions have a replica that is not in sync", t.Name, sum.UnderReplicated, sum.Partitions)
		}
		s.Topics = append(s.Topics, sum)
	}
	for _, n := range v.SortedNodes() {
		s.Nodes = append(s.Nodes, NodeSummary{ID: n.ID, Alive: b.Alive(n.ID), Replicas: replicas[n.ID], Leaders: leaders[n.ID]})
		if !b.Alive(n.ID) {
			s.problemf("node %d is not answering", n.ID)
		} else if b.node.Clustered() && b.node.Full(n.ID) {
			s.problemf("node %d has no room left, so its replicas fall behind: delete or truncate a topic, give it more disk, or drain it", n.ID)
		}
	}
}

// summarizeTopic notes the worst partition for each kind of blocker and problem.
func (s *Status) summarizeTopic(t *meta.Topic, answers []described) TopicSummary {
	sum := TopicSummary{Name: t.Name, Partitions: int32(len(answers))}
	var silent, held, stuck, overQuota *described
	for i := range answers {
		d := &answers[i]
		if d.err != nil {
			silent = d
			sum.Unavailable++
			continue
		}
		sum.Offsets += d.Stats.Ends.High - d.Stats.Ends.Start
		sum.Bytes += d.Stats.Bytes
		sum.WithoutID += d.Stats.EverWithoutID
		sum.IDs += d.Stats.IDs.IDs
		sum.IDBytes += d.Stats.IDs.DiskBytes
		if d.Slowest != nil && d.HeldBytes > 0 && (held == nil || d.HeldBytes > held.HeldBytes) {
			held = d
		}
		if d.OldestTxn != nil && (stuck == nil || d.OldestTxn.LastTimestamp < stuck.OldestTxn.LastTimestamp) {
			stuck = d
		}
		if d.Stats.OverQuota {
			overQuota = d
		}
	}
	if held != nil {
		s.Blockers = append(s.Blockers, fmt.Sprintf("%s: cursor %q at offset %d holds back %s", held.p, held.Slowest.Name, held.Slowest.Offset, settings.FormatSize(held.HeldBytes)))
	}
	if stuck != nil {
		s.Blockers = append(s.Blockers, fmt.Sprintf("%s: producer %d's open transaction holds back cleaning and readers from offset %d", stuck.p, stuck.OldestTxn.ID, stuck.OldestTxn.TxnFirstOffset))
	}
	if silent != nil {
		s.problemf("topic %s: %d of %d partitions did not answer, such as %s: %v", t.Name, sum.Unavailable, sum.Partitions, silent.p, silent.err)
	}
	if overQuota != nil {
		s.problemf("%s is over its backlog quota, and refuses writes until its slowest cursor moves", overQuota.p)
	}
	return sum
}

func (b *clusterOps) summarizeLags(ctx context.Context, s *Status) {
	groups, err := b.Groups(ctx, GroupQuery{Detail: true})
	if err != nil {
		s.problemf("the cursors could not be listed: %v", err)
	}
	for i, lags := range b.Lags(ctx, groups) {
		first := len(s.Lags)
		for _, lag := range lags {
			if lag.Err != nil {
				continue // The partition's own problem is reported.
			}
			topic := lag.Partition.Topic
			at := first + slices.IndexFunc(s.Lags[first:], func(sum LagSummary) bool { return sum.Topic == topic })
			if at < first {
				at, s.Lags = len(s.Lags), append(s.Lags, LagSummary{Cursor: groups[i].Name, Topic: topic})
			}
			s.Lags[at].Records += lag.Records
			s.Lags[at].Missed += lag.Missed
		}
	}
	for _, sum := range s.Lags {
		if sum.Missed > 0 {
			s.problemf("cursor %q missed up to %d record(s) of %s, which were deleted before it read them", sum.Cursor, sum.Missed, sum.Topic)
		}
	}
}

// overtakenShown is how long it stays a problem that a queue has lost jobs to retention.
const overtakenShown = 24 * time.Hour

func (b *clusterOps) summarizeQueues(ctx context.Context, s *Status) {
	var err error
	if s.Queues, err = b.queuesOf(ctx, b.View().Groups); err != nil {
		s.problemf("the queues could not be listed: %v", err)
	}
	for _, q := range s.Queues {
		for _, t := range q.Topics {
			if t.Full {
				s.problemf("queue %q is paused on %s: %s", q.Name, t.Topic, t.Paused)
			}
			if t.DeadLetterError != "" {
				s.problemf("queue %q has %d dead record(s) of %s that cannot be copied: %s", q.Name, t.DeadLettersDue, t.Topic, t.DeadLetterError)
			}
			if time.Since(t.Overtaken) < overtakenShown {
				s.problemf("queue %q missed up to %d record(s) of %s, which were deleted before it settled them", q.Name, t.Missed, t.Topic)
			}
		}
	}
}

func (b *clusterOps) summarizeTxns(ctx context.Context, s *Status) {
	var err error
	if s.OpenTxns, err = b.Txns(ctx, TxnQuery{Open: true}); err != nil {
		s.problemf("the transactions could not be listed: %v", err)
	}
	slices.SortStableFunc(s.OpenTxns, func(a, b TxnInfo) int { return a.Began.Compare(b.Began) })
}

func (b *clusterOps) summarizeRefusals(ctx context.Context, s *Status) {
	all, err := b.node.AllRefusals(ctx)
	if err != nil {
		s.problemf("not every node's refusals could be listed: %v", err)
	}
	s.Refusals = slices.DeleteFunc(all, func(r Refusal) bool { return !b.MayDescribe(ctx, acl.Topic(r.Topic)) })
}

// summarizeDamage names the damage on this node, and that of the other nodes' leaders.
func (b *clusterOps) summarizeDamage(ctx context.Context, s *Status, answers []described) {
	s.Problems = append(s.Problems, b.node.DamageProblems(func(topic string) bool { return b.MayDescribe(ctx, acl.Topic(topic)) })...)
	for _, d := range answers {
		if leader := b.driver.Leader(d.p.Shard).Node; d.err == nil && d.Description != nil && d.Damage != "" && leader != b.NodeID() {
			s.problemf("on node %d, %s; %s", leader, d.Damage, b.node.RepairAdvice())
		}
	}
}
