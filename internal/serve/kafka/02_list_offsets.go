package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/partition"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// ListOffsets v1-11. A time finds the exact record, and no match is offset -1 without error.

// The timestamps that ask for a landmark.
const (
	timestampLatest        = -1
	timestampEarliest      = -2
	timestampMax           = -3
	timestampEarliestLocal = -4
	timestampLatestTiered  = -5
	timestampPendingUpload = -6
)

// landmarkFrom is the first version with each landmark.
var landmarkFrom = map[int64]int16{
	timestampLatest: 1, timestampEarliest: 1, timestampMax: 7, timestampEarliestLocal: 8, timestampLatestTiered: 9, timestampPendingUpload: 11,
}

func listOffsets(c *call, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) {
	asks := map[broker.Partition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asks[broker.Partition{Topic: t.Topic, Index: p.Partition}]++
		}
	}
	for _, t := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out := kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Timestamp: -1, Offset: -1, LeaderEpoch: noEpoch}
			if asks[broker.Partition{Topic: t.Topic, Index: p.Partition}] > 1 {
				out.ErrorCode = fault.InvalidRequest.Kafka()
			} else {
				out.ErrorCode = errorCode(listOffset(c, req, t.Topic, p, &out))
			}
			topic.Partitions = append(topic.Partitions, out)
		}
		resp.Topics = append(resp.Topics, topic)
	}
}

func listOffset(c *call, req *kmsg.ListOffsetsRequest, topic string, p kmsg.ListOffsetsRequestTopicPartition, out *kmsg.ListOffsetsResponseTopicPartition) error {
	machine, epoch, err := c.conn.leadingAt(acl.Describe, topic, p.Partition, p.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	if from, known := landmarkFrom[p.Timestamp]; p.Timestamp < 0 && (!known || req.Version < from) {
		return fault.Unsupported
	}
	locate := partition.LocateRequest{Uncommitted: req.IsolationLevel != readCommitted}
	switch p.Timestamp {
	case timestampLatest:
		out.Offset, out.LeaderEpoch = machine.Ends().End(!locate.Uncommitted), epoch
		return nil
	case timestampLatestTiered, timestampPendingUpload:
		return nil // Nothing is ever in remote storage.
	case timestampEarliest, timestampEarliestLocal:
		locate.Landmark = partition.Earliest
	case timestampMax:
		locate.Landmark = partition.MaxTime
	default:
		locate.Landmark, locate.Time = partition.AtTime, time.UnixMilli(p.Timestamp)
	}
	at, err := machine.Locate(&locate)
	switch {
	case err != nil:
		return err
	case locate.Landmark == partition.Earliest:
		out.Offset, out.LeaderEpoch = at.Offset, at.LeaderEpoch
	case at.Found:
		out.Offset, out.LeaderEpoch, out.Timestamp = at.Offset, at.LeaderEpoch, at.Time.UnixMilli()
	}
	return nil
}
