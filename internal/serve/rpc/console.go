package rpc

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/protoconv"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

const (
	timelinePartitionsMax = 16
	timelineSegmentsMax   = 120
	topologyShardsMax     = 200
)

type consoleService struct{ b *broker.Broker }

func (s consoleService) GetOverview(ctx context.Context, _ *oncelogv1.GetOverviewRequest) (*oncelogv1.GetOverviewResponse, error) {
	topics, err := s.b.Topics(ctx)
	if err != nil {
		return nil, err
	}
	var partitions []broker.Partition
	for _, t := range topics {
		partitions = append(partitions, broker.PartitionsOf(t)...)
	}
	states := s.b.PartitionStates(ctx, partitions, partition.DescribeRequest{})
	res := &oncelogv1.GetOverviewResponse{}
	for _, t := range topics {
		m := &oncelogv1.TopicActivity{Name: t.Name, Partitions: int32(len(t.Partitions)), Traits: topicTraits(&t.Settings)}
		for i, g := range states[:len(t.Partitions)] {
			m.Offsets += g.Stats.Ends.High - g.Stats.Ends.Start
			m.Bytes += g.Stats.Bytes
			m.RecordsIn += g.Stats.RecordsIn
			m.BytesIn += g.Stats.BytesIn
			m.Duplicates += g.Stats.Duplicates
			if g.Err != nil {
				m.UnknownPartitions++
			}
			switch {
			case m.Problem != "":
			case g.Err != nil:
				m.Problem = protoconv.Text(fmt.Sprintf("partition %d: %v", i, g.Err))
			case g.Stats.OverQuota:
				m.Problem = fmt.Sprintf("partition %d is over its backlog quota, and refuses writes", i)
			case s.b.Leader(t.Partitions[i]).Node == 0 && s.b.Hosts(t.Partitions[i]):
				m.Problem = fmt.Sprintf("partition %d has no leader", i)
			}
		}
		res.Topics, states = append(res.Topics, m), states[len(t.Partitions):]
	}
	return res, nil
}

func topicTraits(s *settings.Topic) (traits []string) {
	trait := func(when bool, word string) {
		if when {
			traits = append(traits, word)
		}
	}
	trait(s.DedupWindowMs > 0, "deduplicates")
	trait(s.Compact, "compacted")
	trait(s.Delete && (s.RetentionMs >= 0 || s.RetentionBytes >= 0), "expires")
	trait(s.RetentionCursors == settings.CursorsWait, "waits for cursors")
	trait(s.RetentionCursors == settings.CursorsConsume, "queue")
	return traits
}

func (s consoleService) GetTimeline(ctx context.Context, req *oncelogv1.GetTimelineRequest) (*oncelogv1.GetTimelineResponse, error) {
	t, err := s.b.Topic(ctx, req.Topic)
	if err == nil {
		_, err = t.Partition(req.First)
	}
	if err != nil {
		return nil, err
	}
	page := broker.PartitionsOf(t)[req.First:]
	page = page[:min(len(page), timelinePartitionsMax)]
	res := &oncelogv1.GetTimelineResponse{PartitionCount: int32(len(t.Partitions))}
	for i, g := range s.b.PartitionStates(ctx, page, partition.DescribeRequest{Segments: true, Cursors: true}) {
		ends := g.Stats.Ends
		m := &oncelogv1.PartitionTimeline{
			Partition: page[i].Index, Start: ends.Start, Stable: ends.Stable, End: ends.High, Bytes: g.Stats.Bytes,
			FirstTime: protoconv.FromTime(g.FirstTime), LastTime: protoconv.FromTime(g.LastTime),
			Segments: timelineSegments(g.Segments), SegmentCount: int32(len(g.Segments)),
			OverQuota: g.Stats.OverQuota, Writer: protoconv.Text(g.Writer),
		}
		if g.Slowest != nil && g.HeldBytes > 0 {
			m.HeldBy, m.HeldFrom, m.HeldBytes = protoconv.Text(g.Slowest.Name), g.Slowest.Offset, g.HeldBytes
		}
		if g.Err != nil {
			m.Error = protoconv.Text(g.Err.Error())
		}
		res.Partitions = append(res.Partitions, m)
	}
	return res, nil
}

func timelineSegments(all []partition.SegmentInfo) (shown []*oncelogv1.TimelineSegment) {
	for run := range slices.Chunk(all, max(1, (len(all)+timelineSegmentsMax-1)/timelineSegmentsMax)) {
		last := run[len(run)-1]
		m := &oncelogv1.TimelineSegment{Base: run[0].Base, End: last.End, Newest: protoconv.FromTime(last.MaxTime)}
		for _, segment := range run {
			m.Bytes += segment.Bytes
		}
		shown = append(shown, m)
	}
	return shown
}

func (s consoleService) ExplainSettings(ctx context.Context, req *oncelogv1.ExplainSettingsRequest) (*oncelogv1.ExplainSettingsResponse, error) {
	all, err := s.b.TopicSettings(ctx, req.Topic)
	if err != nil {
		return nil, err
	}
	t, err := s.b.View().Topic(req.Topic)
	if err != nil {
		return nil, err
	}
	res := &oncelogv1.ExplainSettingsResponse{}
	for _, setting := range all {
		_, own := t.Overrides[setting.Name]
		res.Settings = append(res.Settings, &oncelogv1.ExplainedSetting{
			Name: setting.Name, Value: protoconv.Text(setting.Value), Meaning: setting.Doc, Own: own, NoEffect: setting.NoEffect,
		})
	}
	return res, nil
}

var shardKindNames = map[shard.Kind]string{
	shard.KindMeta: "metadata", shard.KindPartition: "partition", shard.KindGroup: "groups", shard.KindTxn: "transactions", shard.KindIDSet: "ID set",
}

func (s consoleService) GetTopology(ctx context.Context, _ *oncelogv1.GetTopologyRequest) (*oncelogv1.GetTopologyResponse, error) {
	if err := s.b.Authorize(ctx, acl.Describe, acl.Cluster); err != nil {
		return nil, err
	}
	v := s.b.View()
	res := &oncelogv1.GetTopologyResponse{ClusterId: s.b.ClusterID(), ShardCount: int32(v.Shards.Len())}
	replicas, leads := map[shard.NodeID]int32{}, map[shard.NodeID]int32{}
	for _, p := range v.SortedShards() {
		leader := s.b.Leader(p.Spec.ID)
		leads[leader.Node]++
		for _, node := range p.Replicas {
			replicas[node]++
		}
		if s.maySee(ctx, p.Spec) {
			res.Shards = append(res.Shards, &oncelogv1.TopologyShard{
				Kind: shardKindNames[p.Spec.Kind], Name: p.Spec.Name, Index: p.Spec.Index, Leader: int32(leader.Node),
				Replicas: nodeNumbers(p.Replicas), InSync: nodeNumbers(leader.InSync), Target: nodeNumbers(p.Target),
			})
		}
	}
	slices.SortStableFunc(res.Shards, func(a, b *oncelogv1.TopologyShard) int { return cmp.Compare(shardRank(a), shardRank(b)) })
	res.Shards = res.Shards[:min(len(res.Shards), topologyShardsMax)]
	for _, n := range v.SortedNodes() {
		res.Nodes = append(res.Nodes, &oncelogv1.TopologyNode{
			Id: int32(n.ID), Alive: s.b.Alive(n.ID), ReadOnly: n.ReadOnly, Draining: n.Draining,
			Rack: protoconv.Text(n.Rack), Peer: protoconv.Text(n.Peer), Replicas: replicas[n.ID], Leads: leads[n.ID],
		})
	}
	return res, nil
}

func (s consoleService) maySee(ctx context.Context, spec shard.Spec) bool {
	switch spec.Kind {
	case shard.KindPartition:
		return s.b.Authorize(ctx, acl.Describe, acl.Topic(spec.Name)) == nil
	case shard.KindIDSet:
		return s.b.Authorize(ctx, acl.Describe, acl.IDSet(spec.Name)) == nil
	}
	return true
}

// shardRank puts trouble first, then users' shards, then the cluster's own.
func shardRank(m *oncelogv1.TopologyShard) int {
	return slices.Index([]bool{m.Leader == 0, len(m.InSync) < len(m.Replicas), len(m.Target) > 0, m.Name != "", true}, true)
}
