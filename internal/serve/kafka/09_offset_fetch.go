package kafka

// OffsetFetch, versions 1 to 10. A partition with no committed offset, or that does not
// exist, gets -1 and no error. Version 8 asks for several groups,
// 9 may name a member and its epoch, and 10 names topics by ID.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/group"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/shard"
)

type (
	fetchedTopic  = kmsg.OffsetFetchResponseGroupTopic
	fetchedOffset = kmsg.OffsetFetchResponseGroupTopicPartition
)

// fetchedOffsetsMax bounds a reply, since a small request can name a large group many times.
const fetchedOffsetsMax = 1 << 20

func offsetFetch(c *call, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	if req.Version < 8 {
		offsetFetchOne(c, req, resp)
		return
	}
	total := 0
	for _, in := range req.Groups {
		out := kmsg.OffsetFetchResponseGroup{Group: in.Group, ErrorCode: fault.InvalidRequest.Kafka()}
		if total < fetchedOffsetsMax {
			topics, err := c.groupOffsets(req, in)
			out.Topics, out.ErrorCode = topics, coordinatorCode(err)
		}
		for _, t := range out.Topics {
			total += len(t.Partitions)
		}
		resp.Groups = append(resp.Groups, out)
	}
}

// offsetFetchOne serves the versions that ask for one group.
func offsetFetchOne(c *call, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	in := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || req.Version < 2 {
		in.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		in.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	topics, err := c.groupOffsets(req, in)
	if resp.ErrorCode = coordinatorCode(err); err != nil && req.Version < 2 { // It has no field for the group's error.
		for _, t := range in.Topics {
			topics = append(topics, noOffsets(t, resp.ErrorCode))
		}
	}
	for _, t := range topics {
		out := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			out.Partitions = append(out.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, out)
	}
}

func noOffsets(in kmsg.OffsetFetchRequestGroupTopic, code int16) fetchedTopic {
	out := fetchedTopic{Topic: in.Topic, TopicID: in.TopicID, Partitions: make([]fetchedOffset, len(in.Partitions))}
	for i, index := range in.Partitions {
		out.Partitions[i] = fetchedOffset{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
	}
	return out
}

func fetched(p group.Position, requireStable bool) fetchedOffset {
	if p.Pending && requireStable {
		return fetchedOffset{Partition: p.Partition.Index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: fault.UnstableOffset.Kafka()}
	}
	return fetchedOffset{Partition: p.Partition.Index, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: &p.Metadata}
}

func (c *call) groupOffsets(req *kmsg.OffsetFetchRequest, in kmsg.OffsetFetchRequestGroup) ([]fetchedTopic, error) {
	if err := c.broker.Coordinates(c.ctx, acl.Describe, in.Group); err != nil {
		return nil, err
	}
	fetch := &group.FetchRequest{Group: in.Group, All: in.Topics == nil}
	if req.Version >= 9 && (orEmpty(in.MemberID) != "" || in.MemberEpoch >= 0) {
		fetch.Member = new(identity(orEmpty(in.MemberID), nil, in.MemberEpoch))
	}
	if fetch.All {
		return c.allGroupOffsets(req, fetch)
	}
	topics := make([]fetchedTopic, len(in.Topics))
	slots := map[shard.ID][]*fetchedOffset{}
	for i, asked := range in.Topics {
		t, err := c.groupTopic(acl.Describe, asked.Topic, asked.TopicID, req.Version >= 10)
		if errors.Is(err, fault.UnknownTopic) {
			topics[i] = noOffsets(asked, 0)
			continue
		} else if fault.Retriable(err) {
			return nil, err
		}
		topics[i] = noOffsets(asked, errorCode(err))
		for j, index := range asked.Partitions {
			if p, err := partitionIn(t, err, index); err == nil {
				fetch.Partitions, slots[p.Shard] = append(fetch.Partitions, p.Shard), append(slots[p.Shard], &topics[i].Partitions[j])
			}
		}
	}
	positions, err := c.broker.FetchOffsets(c.ctx, fetch)
	if err != nil {
		return nil, err
	}
	for _, p := range positions {
		for _, slot := range slots[p.Partition.Shard] {
			*slot = fetched(p, req.RequireStable)
		}
	}
	return topics, nil
}

func (c *call) allGroupOffsets(req *kmsg.OffsetFetchRequest, fetch *group.FetchRequest) (topics []fetchedTopic, err error) {
	positions, err := c.broker.FetchOffsets(c.ctx, fetch)
	view := c.broker.View()
	for _, p := range positions {
		t := view.Topics.Get(p.Partition.Topic)
		if t == nil || p.Pending && p.Offset < 0 && !req.RequireStable {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].Topic != t.Name {
			topics = append(topics, fetchedTopic{Topic: t.Name, TopicID: t.ID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, fetched(p, req.RequireStable))
	}
	return topics, err
}
