package rpc

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/mirror/compare"
	"github.com/oncelog/oncelog/internal/protoconv"
)

func mirrorMessage(s *broker.MirrorStatus, partitions bool) *oncelogv1.Mirror {
	m := &oncelogv1.Mirror{
		Name: s.Name, State: string(s.State), Cause: protoconv.Text(s.Cause), Brokers: s.Brokers, SourceClusterId: protoconv.Text(s.Cluster),
		Pattern: s.Pattern, Settings: s.Settings, ThrottleBytes: s.Throttle,
		Created: protoconv.FromTime(s.Created), Contact: protoconv.FromTime(s.Contact), Progress: progressMessage(&s.MirrorProgress),
	}
	for _, t := range s.Topics {
		topic := &oncelogv1.MirroredTopic{Name: protoconv.Text(t.Name), State: string(t.State), Cause: protoconv.Text(t.Cause), Progress: progressMessage(&t.MirrorProgress)}
		if m.Topics = append(m.Topics, topic); !partitions {
			continue
		}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, &oncelogv1.MirroredPartition{
				Partition: p.Index, Next: p.Next, SourceEnd: p.SourceEnd, Contact: protoconv.FromTime(p.Contact), Cause: protoconv.Text(p.Cause),
			})
		}
	}
	for _, left := range s.NotCopied {
		m.NotCopied = append(m.NotCopied, notCopiedMessage(left))
	}
	return m
}

func progressMessage(p *broker.MirrorProgress) *oncelogv1.MirrorProgress {
	m := &oncelogv1.MirrorProgress{Lag: p.Lag, Bytes: p.Bytes, BytesPerSecond: int64(p.BytesPerSecond), CaughtUp: protoconv.FromTime(p.CaughtUp)}
	if left, known := p.TimeLeft(); known {
		m.TimeLeft = durationpb.New((left + time.Second - 1).Truncate(time.Second))
	}
	return m
}

func notCopiedMessage(n broker.NotCopied) *oncelogv1.NotCopied {
	return &oncelogv1.NotCopied{Kind: n.Kind, Name: protoconv.Text(n.Name), Reason: protoconv.Text(n.Reason)}
}

func verifiedMessage(r compare.Result, done bool) *oncelogv1.VerifyMirrorResponse {
	m := &oncelogv1.VerifyMirrorResponse{
		Done: done, Topics: int32(r.Topics), Offsets: r.Offsets, OffsetsPassed: r.Passed, Records: r.Records, Bytes: r.Bytes,
		NotYetCopied: r.NotYetCopied, DeletedHere: r.DeletedHere, DifferenceCount: r.DifferenceCount,
	}
	for _, d := range r.Differences {
		m.Differences = append(m.Differences, &oncelogv1.MirrorDifference{
			Topic: protoconv.Text(d.Topic), Partition: d.Partition, Offset: d.Offset, Problem: protoconv.Text(d.Problem),
		})
	}
	return m
}
